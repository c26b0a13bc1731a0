"""The folders that every node must see. Otherwise a worker would write its epochs to a disk that only it has."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import ray

from rsic.errors import InputError
from rsic.store import Folder, Store, StoreError
from rsic.sweep.plan import Plan


class _Unshared(StoreError, InputError):
    """Like any fault of the store, it ends the run and not just one trial."""


@dataclass(frozen=True)
class SharedFolders:
    files: tuple[tuple[Store, str, str], ...] = ()
    """Each folder, a file that the driver sees in it, and the cure if a node does not."""

    def check(self) -> None:
        """On a worker. Ray may give work to a node as soon as it joins, so each stage's own code calls this first."""
        for store, name, cure in self.files:
            store.folders("")  # NFS shows a new file only once its folder is opened
            if not store.exists(name):
                node = node_name(ray.util.get_node_ip_address(), ray.get_runtime_context().get_node_id())
                raise _Unshared(
                    f"the node {node} cannot see the folder {store.address()}. "
                    f"{cure}, or use a folder that every node shares."
                )


@contextmanager
def shared_folders(plan: Plan) -> Iterator[SharedFolders]:
    files = []
    with ExitStack() as stack:
        if isinstance(plan.store, Folder):
            files.append((plan.store, stack.enter_context(plan.store.probe()), "Give --store s3://BUCKET/PREFIX"))
        if isinstance(plan.images.files, Folder) and plan.lacks_features():
            files.append((plan.images.files, plan.images.names[0], "Put it in a bucket with `rsic upload`"))
        yield SharedFolders(tuple(files))


def node_name(address: str, node_id: str) -> str:
    return f"{address} ({node_id[-6:]})"
