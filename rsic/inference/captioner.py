"""A saved model at work: images in, captions out."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rsic.data.fields import IMAGE_SUFFIXES
from rsic.data.ptb import as_text
from rsic.data.tokenizer import words_of
from rsic.device import Hardware, check_device
from rsic.errors import InputError, log_note
from rsic.inference.saved_model import SavedModel
from rsic.inference.scale import UNKNOWN_TILE, Extent, TileSize
from rsic.inference.screening import BLANK, reason_against, signs_of
from rsic.inference.sources import Paths, Source, find_sources
from rsic.retrieval.memory import need_faiss
from rsic.retrieval.search import Index, Similarity
from rsic.spec.settings import Decoding
from rsic.store.base import read_ahead
from rsic.training.trial import ImageInputs, Trial
from rsic.vision.bottom_up import regions_of_size
from rsic.vision.features import SHARD_IMAGES, Array, regions_and_their_mean
from rsic.vision.images import computing_readers, decode, inspect_file, is_rgb, resize
from rsic.vision.rendering import BadImage

if TYPE_CHECKING:
    import torch

    from rsic.inference.tiles import Tile


MOST_LISTED = 100
UNLIKE = "unlike the training images"

Record = dict[str, Any]
T = TypeVar("T")


class View(NamedTuple):
    """What the model needs of one image."""

    values: NDArray[Any]
    """Pixels at the backbone's size, or regions."""
    digest: str
    reason: str | None = None
    """Why its pixels seem to show no ground."""


@dataclass(frozen=True)
class Details:
    """What is told besides the caption."""

    confidence: bool = False
    words: int = 0
    nearest: int = 0


@dataclass(frozen=True)
class Records:
    """They are made while they are read, once. The length counts images, of which a scene has several records."""

    _records: Iterator[Record]
    _count: int

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def __len__(self) -> int:
        return self._count


class Captioner:
    def __init__(
        self, saved: SavedModel, note: Callable[[str], None] = log_note, device: "str | torch.device" = "auto"
    ) -> None:
        """The weights are read when they are first needed."""
        self.saved, self.note = saved, cache(note)  # each note is told once
        self._hardware, self._note_again = Hardware(str(device)), note
        self.config, self.decoding = saved.config, saved.decoding

    def caption(self, images: Paths) -> list[str]:
        """A caption for each file, PIL image or array, and each image of a folder. `bottom-up` reads `.npz` files.

        `note` hears of each unfamiliar image. The caption of a blank one is empty.
        """
        captions = []
        for record in self.describe(images):
            if "error" in record:
                raise InputError(f"{record['image']} {record['error']}. Mend it, or leave it out.")
            if "scene" in record:
                raise InputError(
                    f"{record['scene']} is much larger than a training image, so one caption cannot describe it. "
                    f"Call describe({record['scene']!r}), which gives a record for each tile."
                )
            if reason := record["reason"]:
                self._note_again(f"{record['image']} is unfamiliar: {reason}.")
            captions.append(record["caption"])
        return captions

    def describe(
        self,
        images: Paths,
        *,
        confidence: bool = False,
        words: int = 0,
        nearest: int = 0,
        tile: str | int | None = None,
    ) -> Records:
        """The records of `rsic caption --json`. That of an unreadable image has an `error` and no `caption`.

        A georeferenced scene has a record for each tile. With `tile`, such as 256 or "150m", every image has.
        """
        for name, number in {"words": words, "nearest": nearest}.items():
            if not 0 <= number <= MOST_LISTED:
                raise InputError(f"{name} is {number}. Give a number from 0 to {MOST_LISTED}.")
        if words and not self.config.is_trained:
            raise InputError("words: consensus chooses whole captions, and has no steps. Ask for the nearest images.")
        if nearest and not self.saved.keeps_training_data:
            raise InputError(
                "nearest: this model does not hold the names and captions of its training images. Add "
                "`keep_training_data: true` to its spec, and run the same spec again: that trains nothing."
            )
        if size := None if tile is None else TileSize.of(tile):
            self.check_reads_pixels()
        suffixes = (".npz",) if self.saved.backbone.is_precomputed else IMAGE_SUFFIXES
        sources = self.sources(images, suffixes)
        return Records(self._records(self._views(sources, size), Details(confidence, words, nearest)), len(sources))

    def sources(self, paths: Paths, suffixes: tuple[str, ...]) -> list[Source]:
        """The files to caption. Bands that the user gives for RGB files alone must be meant for them."""
        sources, rendering = find_sources(paths, suffixes, self.note), self.saved.rendering
        if self.saved.are_bands_given and len(rendering.bands) == 3:
            reorders = all(_is_rgb(source) is not False for source in sources)
            if reorders != rendering.reorders_rgb:
                self.saved = replace(self.saved, rendering=replace(rendering, reorders_rgb=reorders))
        return sources

    def describe_views(self, views: Sequence[View], details: Details) -> list[Record]:
        with self.saved.blamed():
            extract, trial, similarity = self._extract, self._trial, self._similarity
        found = extract([view.values for view in views])
        arrays = {role: found[kind] for role, kind in self.config.kinds.items()}
        retrieved = self._index.nearest(arrays["pooled"], arrays.get("sketches")) if self.config.search else None
        inputs = ImageInputs(arrays, np.arange(len(views)), retrieved, [view.digest for view in views])
        captions = trial.caption(inputs, self.decoding)
        records: list[Record] = [{"caption": as_text(words_of(caption))} for caption in captions]
        if details.confidence or details.words:
            explained = trial.explain(inputs, captions, self.decoding, details.words)
            for record, (confidence, steps) in zip(records, explained, strict=True):
                record |= {"confidence": round(confidence, 4)} if details.confidence else {}
                record |= {"steps": steps} if details.words else {}
        rows, cosines = similarity.nearest(arrays["pooled"], max(details.nearest, 1))
        for record, view, near, alike in zip(records, views, rows.tolist(), cosines.tolist(), strict=True):
            reason = view.reason or (UNLIKE if alike[0] < self._least_familiar else None)
            if reason == BLANK:
                nothing = {"caption": "", "confidence": 0.0, "steps": []}
                record |= {key: value for key, value in nothing.items() if key in record}
            record |= {"similarity": round(alike[0], 4)} if details.confidence else {}
            record |= {"unfamiliar": bool(reason), "reason": reason}
            record |= {"nearest": list(map(self._training_image, near, alike))} if details.nearest else {}
        return records

    def view(self, image: Image.Image, data: bytes | None = None) -> View:
        """`data` is its file. A tile has none, and its pixels seed its sample."""
        pixels, reason = resize(image, self.saved.backbone.side), reason_against(signs_of(image), self.saved.limits)
        return View(pixels, self._sampling_digest(data or pixels), reason)

    def tile_for(self, extent: Extent, size: TileSize | None) -> tuple[int, int]:
        """Across and down, in pixels."""
        if not (scale := self.saved.scale):
            return (size or UNKNOWN_TILE).in_pixels(extent)
        pixels = scale.tile_for(extent, size, self.saved.any_scale)
        if not (size or scale.resolution) and (metres := Extent(*pixels, extent.steps).footprint):
            self.note(
                f"the training images had no georeferencing, so a tile has as many pixels as they: {pixels[0]}, which "
                f"are {metres:,.0f} m here. If they showed more or less ground than that, give --tile in metres."
            )
        return pixels

    def check_reads_pixels(self) -> None:
        if self.saved.backbone.is_precomputed:
            raise InputError("this model reads precomputed regions, and so no tile's pixels. Choose another backbone.")

    def _sampling_digest(self, content: Any) -> str:
        """The hash of an image's bytes seeds its sample. A model that does not sample is spared it."""
        return hashlib.sha256(content).hexdigest() if self.decoding.temperature else ""

    def _records(self, views: Iterator[tuple[Record, View | None]], details: Details) -> Iterator[Record]:
        while batch := list(islice(views, SHARD_IMAGES)):
            whole = [view for _, view in batch if view]
            described = iter(self.describe_views(whole, details) if whole else ())
            for start, view in batch:
                yield start | (next(described) if view else {})

    def _views(self, sources: list[Source], size: TileSize | None) -> Iterator[tuple[Record, View | None]]:
        """The start of each record and, unless that tells of an error, what is to be captioned."""
        with ThreadPoolExecutor(computing_readers(source.files for source in sources)) as pool:
            read = [None] * len(sources) if size else read_ahead(pool, self._read, sources, 2 * SHARD_IMAGES)
            for source, found in zip(sources, read, strict=True):
                try:
                    if isinstance(found, BadImage):
                        raise found
                    if found:
                        yield {"image": source.label}, found
                    for tile in () if found else self._tiles(source, size):
                        name = f"{source.label}#xywh={','.join(map(str, tile.place.values()))}"
                        yield {"image": name, "scene": source.label, **tile.place}, self.view(tile.image)
                except BadImage as error:
                    yield {"image": source.label, "error": str(error)}, None

    def _read(self, source: Source) -> View | BadImage | None:
        """None for a scene, which is read by tiles."""
        found = _inspected(source, self._input)
        if isinstance(found, BadImage) and self.saved.scale and source.name.lower().endswith((".tif", ".tiff")):
            from rsic.inference.tiles import extent_of, opened_scene

            with suppress(BadImage), opened_scene(source) as scene:  # it may only be too large to read whole
                return None if self._is_scene(extent_of(scene)) else found
        return found

    def _input(self, data: bytes) -> View | None:
        if (backbone := self.saved.backbone).is_precomputed:
            return View(regions_of_size(backbone.feature_size, data), self._sampling_digest(data))
        image = decode(data, self.saved.rendering, self.note)
        if scale := self.saved.scale:
            if self._is_scene(extent := Extent.of(data, image)):
                return None
            if not self.saved.any_scale:
                scale.check_whole(extent)
                if extent.steps and not scale.resolution:
                    self.note(
                        "the training images had no georeferencing, so the ground resolution of these images is not "
                        "checked. The model suits only images that show about as much ground as those did."
                    )
        return self.view(image, data)

    def _is_scene(self, extent: Extent) -> bool:
        return bool(extent.steps and self.saved.scale and self.saved.scale.is_scene(extent))

    def _tiles(self, source: Source, size: TileSize | None) -> Iterator["Tile"]:
        from rsic.inference.tiles import extent_of, is_tiff, opened_scene, tiles_of_image, tiles_of_scene

        rendering = self.saved.rendering
        if source.data is None and is_tiff(source):
            with opened_scene(source) as scene:
                yield from tiles_of_scene(scene, rendering, self.tile_for(extent_of(scene), size), self.note)
        elif isinstance(image := _inspected(source, partial(decode, rendering=rendering, note=self.note)), BadImage):
            raise image
        else:
            yield from tiles_of_image(image, self.tile_for(Extent(*image.size), size))

    def _training_image(self, row: int, cosine: float) -> Record:
        memory = self.saved.memory
        named = {"id": memory.image_ids[row], "image": memory.files[row] if memory.files else None}
        return named | {"similarity": round(cosine, 4), "captions": list(map(as_text, memory.captions[row]))}

    @cached_property
    def _extract(self) -> Callable[[Sequence[NDArray[Any]]], dict[str, Array]]:
        if (backbone := self.saved.backbone).is_precomputed:
            return regions_and_their_mean
        from rsic.vision.extractor import Extractor

        weights = {part: self.saved.weights(part) for part in backbone.files}
        extractor = Extractor(backbone, weights, self.config.kinds.values(), self._hardware.claim())
        return lambda images: extractor(np.stack(images))

    @cached_property
    def _trial(self) -> Trial:
        saved, build = self.saved, Trial.class_of(self.config)
        tokenizer = build.load_tokenizer(self.config, saved.vocabulary)
        trial = build(self.config, saved.model, saved.widths, tokenizer, lambda: saved.memory, self._hardware)
        trial.load(saved.weights("model"))
        return trial

    @cached_property
    def _index(self) -> Index:
        return Index(self.saved.memory)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.saved.memory.features)

    @cached_property
    def _least_familiar(self) -> float:
        return self.saved.least_familiar or self._similarity.least_familiar()


def _inspected(source: Source, inspect: Callable[[bytes], T]) -> T | BadImage:
    if source.data is None:
        return inspect_file(source.files, inspect, source.name)
    try:
        return inspect(source.data)
    except BadImage as error:
        return error


def _is_rgb(source: Source) -> bool | None:
    """None if it cannot be read, which captioning then reports."""
    from rsic.inference import tiles
    from rsic.vision import rasters

    with suppress(BadImage):
        if source.data is None and tiles.is_tiff(source):  # a scene may be too large to read whole
            with tiles.opened_scene(source) as scene:
                return rasters.is_rgb(scene)
        return found if isinstance(found := _inspected(source, is_rgb), bool) else None
    return None


def load(
    address: str | os.PathLike[str],
    trust_code: bool = False,
    *,
    beam_width: int | None = None,
    bands: Sequence[int] | str | None = None,
    stretch: Sequence[float] | str | None = None,
    any_scale: bool = False,
    device: str = "auto",
    note: Callable[[str], None] = log_note,
) -> Captioner:
    """Open a run's `best/`, from a folder or S3. A user's own model or backbone is code, and runs only if trusted.

    `beam_width`, `bands` and `stretch` are as in a spec, and take the place of the run's. `any_scale` lets
    images through whose size or ground resolution is far from the training images'. `device` is `auto`, `cpu`, `cuda`
    or `cuda:N`.
    """
    from rsic.spec.loading import checked_settings  # imports pydantic, which a bare GPU machine lacks

    check_device(device)
    given = {"beam_width": beam_width, "bands": bands, "stretch": stretch}
    asked = checked_settings({key: value for key, value in given.items() if value is not None})
    saved = SavedModel.open(address, trust_code)
    if saved.config.search == "approximate":
        need_faiss()
    decoding = saved.decoding if beam_width is None else _with_beam(saved, asked.beam_width)
    rendering = saved.rendering.changed(asked.bands, asked.stretch)
    if bands is None and not saved.limits and rendering.bands != (1, 2, 3) and sorted(rendering.bands) == [1, 2, 3]:
        note(
            "this model of rsic 0.1.0 does not say whether its bands were meant for RGB files, so those keep their "
            f"colours. If its training files had three bands, give --bands {','.join(map(str, rendering.bands))}."
        )
    chosen = replace(saved, decoding=decoding, rendering=rendering)
    return Captioner(replace(chosen, any_scale=any_scale, are_bands_given=bands is not None), note, device)


def _with_beam(saved: SavedModel, width: int) -> Decoding:
    """A beam takes the place of the run's sampling."""
    if width > 1 and not saved.config.is_trained:
        raise InputError("beam_width: consensus chooses whole captions, and searches no beam. Leave it out.")
    return replace(
        saved.decoding, beam_width=width, temperature=0.0, rerank=saved.decoding.rerank if width > 1 else "none"
    )
