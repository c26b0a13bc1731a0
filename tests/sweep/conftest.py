from tests.admin.conftest import finished, store

__all__ = ["finished", "store"]
