"""Captions as arrays, and the stored file from which workers read the training and validation splits."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.data.ptb import ScoringTokenizer
from rsic.data.splits import Split
from rsic.store import Store, key_of
from rsic.store.tensors import read_tensors, write_tensors

FORMAT = 1
_NAMES = ("train", "val")

Arrays = Mapping[str, NDArray[Any]]


class CaptionArray(Sequence[Any]):
    """For each image, its captions, in four bytes for each word. A caption is a tuple of words, or else their text."""

    def __init__(self, arrays: Arrays, name: str, as_text: bool = False) -> None:
        self._vocabulary: list[str] = json.loads(arrays[f"{name}/vocabulary"].tobytes())
        self._words, self._captions, self._images = (
            arrays[f"{name}/{part}"] for part in ("words", "captions", "images")
        )
        self._caption = " ".join if as_text else tuple

    @staticmethod
    def arrays(images: Iterable[Iterable[Sequence[str]]], name: str) -> Arrays:
        """`captions` and `images` have the position at which each one starts, and then the end."""
        ids: defaultdict[str, int] = defaultdict(count().__next__)
        words, captions, starts = array("i"), array("q", [0]), array("q", [0])
        for image in images:
            for caption in image:
                words.extend(map(ids.__getitem__, caption))
                captions.append(len(words))
            starts.append(len(captions) - 1)
        parts = {"vocabulary": _as_bytes(list(ids)), "words": words, "captions": captions, "images": starts}
        return {f"{name}/{part}": np.asarray(values) for part, values in parts.items()}

    def __len__(self) -> int:
        return len(self._images) - 1

    def __getitem__(self, image: Any) -> Any:
        if isinstance(number := range(len(self))[image], range):
            return [self[each] for each in number]
        starts = self._captions[self._images[number] : self._images[number + 1] + 1].tolist()
        words = [self._vocabulary[word] for word in self._words[starts[0] : starts[-1]].tolist()]
        return tuple(self._caption(words[first - starts[0] : end - starts[0]]) for first, end in pairwise(starts))


class StoredSplits(Mapping[str, Split]):
    """The splits that training reads. Once they are written, a pickle holds only their file's name."""

    def __init__(self, store: Store, splits: Mapping[str, Split], has_typed: bool) -> None:
        self._store, self._scoring, self._has_typed = store, splits["train"].scoring, has_typed
        self._splits: dict[str, Split] | None = {name: splits[name] for name in _NAMES}
        self._file = ""

    def write(self) -> None:
        splits = {name: self[name] for name in _NAMES}
        key = key_of(FORMAT, [(each.key, each.groups, self._has_typed and each.typed) for each in splits.values()])
        if not self._store.exists(file := f"splits/{splits['train'].key}-{key}.safetensors"):
            arrays: dict[str, NDArray[Any]] = {}
            for name, split in splits.items():
                typed = ((text.split(" ") for text in image) for image in (split.typed if self._has_typed else ()))
                arrays |= {f"{name}/images": _as_bytes([split.image_ids, split.rows, split.groups])}
                arrays |= CaptionArray.arrays(split.captions, f"{name}/scored")
                arrays |= CaptionArray.arrays(typed, f"{name}/typed")
            write_tensors(self._store, file, safetensors.numpy.save(arrays, {"format": str(FORMAT)}))
        self._file = file

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_splits": None} if self._file else {})

    def __getitem__(self, name: str) -> Split:
        if self._splits is None:
            arrays = safetensors.numpy.load(read_tensors(self._store, self._file))
            self._splits = {each: _split(arrays, each, self._scoring) for each in _NAMES}
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


def _split(arrays: Arrays, name: str, scoring: ScoringTokenizer) -> Split:
    image_ids, rows, groups = json.loads(arrays[f"{name}/images"].tobytes())
    captions, typed = CaptionArray(arrays, f"{name}/scored"), CaptionArray(arrays, f"{name}/typed", as_text=True)
    return Split(image_ids, captions, rows, groups, typed, scoring)


def _as_bytes(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
