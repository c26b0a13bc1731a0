"""The fields that a stored record must have. Where it has no checksum, only these can show damage."""

from types import UnionType
from typing import Any

Shape = dict[str, Any] | list[Any] | type | UnionType
"""A type, `[SHAPE]` for a list, or the shape of each field of an object. The key `*` stands for every field."""

NUMBER = int | float


def check_shape(value: Any, shape: Shape, place: str = "") -> None:
    """Raise ValueError at the first difference. Fields that the shape does not name are allowed."""
    kind: Any = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(value, kind):
        raise ValueError(f"{place or 'it'} has the wrong type")
    if isinstance(shape, list):
        for at, item in enumerate(value):
            check_shape(item, shape[0], f"{place}[{at}]")
    for key, inner in shape.items() if isinstance(shape, dict) else ():
        for name in value if key == "*" else [key]:
            if name not in value:
                raise ValueError(f'{place or "it"} has no "{name}"')
            check_shape(value[name], inner, f"{place}.{name}".lstrip("."))
