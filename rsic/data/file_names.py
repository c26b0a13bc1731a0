"""The names of image files, and the index that matches a name as a user wrote it to an image or a file."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from rsic.store import Store

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", *TIFF_SUFFIXES, ".bmp", ".webp", ".gif")
TILE_COLUMNS = frozenset({"scene", "left", "top", "width", "height"})

_MAX_DEPTH = 16
_MAX_MATCHES = 100
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX/|@eaDir/|(?i:thumbs\.db|desktop\.ini)$)")

T = TypeVar("T", bound=Hashable)


def tile_name(record: Mapping[str, Any]) -> str:
    """From the `TILE_COLUMNS`. The window is a media fragment, as the W3C defines it."""
    return "{scene}#xywh={left},{top},{width},{height}".format_map(record)


def image_file(name: str, folder: Any = None) -> str:
    """The path with forward slashes. `find_images` checks later that it stays inside the dataset."""
    path = (f"{folder}/{name.strip()}" if folder else name.strip()).replace("\\", "/")
    if "/" not in path:
        return path
    return "/".join(part for at, part in enumerate(path.split("/")) if part != "." and (part or not at))


def is_image(name: str) -> bool:
    """Judged by the name alone. Hidden files do not count: macOS leaves a `._1.jpg` beside each file."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(name)


def is_tiff_name(name: str) -> bool:
    return name.lower().endswith(TIFF_SUFFIXES)


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.search(name))


def image_stem(path: str) -> str:
    return _spellings(posixpath.basename(path))[-1]


def natural_order(name: str) -> list[str]:
    """2.jpg comes before 10.jpg."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def all_names(files: Store) -> list[str]:
    """Every file, also in linked folders, which a store's own listing does not enter."""
    names = files.names("")
    entered = {name.partition("/")[0] for name in names}
    return names + [f"{top}/{name}" for top in files.folders("") if top not in entered for name in files.names(top)]


class NameIndex(Generic[T]):
    """Items, such as images or files, under their paths. An item may have several paths, and a path several items."""

    def __init__(self, items: Iterable[tuple[str, T]], ignore_suffix: bool = True) -> None:
        self._levels = 3 if ignore_suffix else 2
        self._exact: dict[str, list[T]] = defaultdict(list)
        for path, item in items:
            self._exact[path].append(item)

    def find(self, name: str, skip: Container[T] = ()) -> list[T]:
        """The best matches. More than one means that the name is ambiguous.

        An equal path is best. Next, one of the two paths ends in the other: first as written, then in any letter case,
        and then with any image suffix.
        """
        for matches in self._candidates(name):
            if found := [item for item in dict.fromkeys(matches[:_MAX_MATCHES]) if item not in skip]:
                return found
        return []

    def with_stem(self, name: str) -> list[T]:
        """All the items that have this file name, in any folder, in any letter case and with any image suffix."""
        return self.by_stem.get(image_stem(name), [])

    @cached_property
    def by_stem(self) -> dict[str, list[T]]:
        index: dict[str, list[T]] = {}
        for path, items in self._exact.items():
            index.setdefault(image_stem(path), []).extend(items)
        return index

    def _candidates(self, name: str) -> Iterator[Sequence[T]]:
        yield self._exact.get(name, ())
        by_ending, by_path = self._inexact
        for level, spelling in enumerate(_spellings(name)[: self._levels]):
            shorter = (by_path.get((level, ending)) for ending in _endings(spelling))
            yield by_ending.get((level, spelling)) or next(filter(None, shorter), [])

    @cached_property
    def _inexact(self) -> tuple[dict[tuple[int, str], list[T]], dict[tuple[int, str], list[T]]]:
        """By each ending of a path, and by the path below the folder that all share. Exact names never need it."""
        shared = posixpath.commonprefix(list(self._exact)).rfind("/") + 1
        by_ending, by_path = defaultdict(list), defaultdict(list)
        for path, items in self._exact.items():
            for level, (full, below) in enumerate(zip(_spellings(path), _spellings(path[shared:]), strict=True)):
                by_path[level, below].extend(items)
                for ending in _endings(full):
                    by_ending[level, ending].extend(items)
        return by_ending, by_path


def _spellings(path: str) -> tuple[str, str, str]:
    """As written, in lower case, and in lower case without an image suffix."""
    folded = unicodedata.normalize("NFKC", path).casefold()
    return path, folded, folded.rpartition(".")[0] if folded.endswith(IMAGE_SUFFIXES) else folded


def _endings(path: str) -> list[str]:
    """Longest first: `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))[-_MAX_DEPTH:]]
