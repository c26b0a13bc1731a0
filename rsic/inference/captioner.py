"""`rsic.load`, and the `Captioner` that it returns, which captions images with a saved model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rsic.data.file_names import IMAGE_SUFFIXES, TIFF_SUFFIXES
from rsic.data.ptb import as_text
from rsic.data.tokenizer import Tokenizer, words_of
from rsic.device import Hardware, check_device
from rsic.errors import InputError, Note, log_note
from rsic.extras import need, need_faiss
from rsic.inference.query import Query, check_top
from rsic.inference.reader import ImageReader, ModelInput, Record
from rsic.inference.saved_model import SavedModel, reporting_damage
from rsic.inference.screening import BLANK
from rsic.inference.sources import Paths, Source
from rsic.retrieval.search import Index, Similarity, are_equal
from rsic.store import StrPath
from rsic.training.trial import ImageInputs, Trial
from rsic.vision.extent import TileSize
from rsic.vision.features import SHARD_IMAGES, Array, regions_and_their_mean

if TYPE_CHECKING:
    import geopandas
    import torch

    from rsic.inference.scenes import Captioned, SceneCaptioner

MOST_LISTED = 100
UNLIKE = "unlike the training images"


@dataclass(frozen=True)
class Records:
    """Records that are computed during one iteration. `len` counts files, and a scene has a record for each tile."""

    _records: Iterator[Record]
    _count: int

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def __len__(self) -> int:
        return self._count


class Captioner:
    def __init__(self, saved: SavedModel, note: Note = log_note, device: "str | torch.device" = "auto") -> None:
        """The weights are read when they are first needed."""
        self.note = cache(note)  # so that each note appears once
        self.reader = ImageReader(saved, self.note)
        self._hardware, self._note_again = Hardware(str(device)), note
        self.config, self.decoding = saved.config, saved.decoding

    @property
    def saved(self) -> SavedModel:
        return self.reader.saved

    def caption(self, images: Paths) -> list[str]:
        """Return a caption for each file, image in memory or open raster, and for each image in a folder.

        Each unfamiliar image gets a note, and a blank image gets an empty caption. `bottom-up` reads `.npz` files.
        """
        captions = []
        for record in self._records(self.reader.inputs(self._sources(images), None, cuts_scenes=False)):
            if "error" in record:
                raise InputError(f"{record['image']} {record['error']}. Fix it, or leave it out.")
            if "scene" in record:
                raise InputError(
                    f"{record['scene']} is much larger than a training image, so one caption cannot describe it. "
                    f"Call describe or tiles, which caption each of its tiles."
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
        query: str | None = None,
    ) -> Records:
        """Return the records that `rsic caption --json` prints. An unreadable image has an `error` and no `caption`.

        A large georeferenced scene has a record for each tile. With `tile`, such as 256 or "150m", all files are tiled.
        """
        for name, number in {"words": words, "nearest": nearest}.items():
            if not 0 <= number <= MOST_LISTED:
                raise InputError(f"{name} is {number}. It must be from 0 to {MOST_LISTED}.")
        if words and not self.config.is_trained:
            raise InputError("words: this model does not generate word by word, so it has no word probabilities.")
        if nearest and not self.saved.keeps_training_data:
            raise InputError(
                "nearest: this model does not hold the names and captions of its training images. Add "
                "`keep_training_data: true` to its spec, and run the spec again, which trains nothing."
            )
        if size := None if tile is None else TileSize.of(tile):
            self.reader.check_reads_pixels()
        options = {"confidence": confidence, "words": words, "nearest": nearest, "query": self.query(query)}
        inputs = self.reader.inputs(sources := self._sources(images), size)
        return Records(self._records(inputs, **options), len(sources))

    def tiles(
        self,
        scenes: Paths,
        *,
        tile: str | int | None = None,
        at: Any = None,
        query: str | None = None,
        top: int | None = None,
    ) -> "geopandas.GeoDataFrame":
        """Return a table with a row for each tile of georeferenced scenes, as `rsic caption` writes it to a map.

        With `at`, which is a file of shapes or a GeoDataFrame, it has a row for each of those shapes instead.
        The rows of a GeoDataFrame keep their index.
        """
        import geopandas

        from rsic.inference.layers import column_types
        from rsic.inference.scenes import SceneCounts

        check_top(top, query is not None)
        work = self.for_scenes(tile, at, query)

        def captioned(scene: Source) -> "Iterator[Captioned]":
            yield from work.caption(scene, counts := SceneCounts(scene.label))
            if counts.error:
                raise InputError(f"{scene.label} {counts.error}. Fix it, or leave it out.")

        found = (each for scene in self.reader.sources(scenes, TIFF_SUFFIXES) for each in captioned(scene))
        features = list(work.features(found, top))
        columns = None if features else ["geometry", *column_types(query is not None)]
        table = geopandas.GeoDataFrame.from_features(features, "EPSG:4326", columns)
        index = work.shapes.index if work.shapes else None
        return table if index is None else table.set_axis(index[[feature["row"] for feature in features]])

    def for_scenes(self, tile: str | int | None, at: Any, query: str | None) -> "SceneCaptioner":
        from rsic.inference.scenes import SceneCaptioner  # imports GDAL

        self.reader.check_reads_pixels()
        work = SceneCaptioner(self, None if tile is None else TileSize.of(tile), self.query(query))
        if at is None:
            return work
        from rsic.inference.shapes import Shapes

        return replace(work, shapes=Shapes.read(at, query is not None, self.note))

    def query(self, text: str | None) -> Query | None:
        if text is None:
            return None
        if not isinstance(text, str):
            raise InputError(f'the query must be one string, such as "tennis court", and not {type(text).__name__}.')
        with reporting_damage(self.saved.store):
            return Query.of(text, self._tokenizer)

    def warm_up(self) -> None:
        """Read the weights now, so that the first image does not wait for them."""
        self.reader.check_reads_pixels()
        self.describe_inputs([self.reader.prepare(Image.linear_gradient("L").convert("RGB"))], confidence=True)

    def describe_whole(self, images: Paths) -> list[Record]:
        """One record for each image, so the work is bounded. That of a scene has no caption."""
        return list(self._records(self.reader.inputs(self._sources(images), None, cuts_scenes=False), confidence=True))

    def are_training_images(self, images: Sequence[ModelInput]) -> NDArray[np.bool_]:
        """By their features, for a model that lists no digests."""
        features = self._arrays(images)["pooled"]
        return are_equal(features, self.saved.memory.features[self._similarity.nearest(features, 1)[0][:, 0]])

    def describe_inputs(
        self,
        images: Sequence[ModelInput],
        confidence: bool = False,
        words: int = 0,
        nearest: int = 0,
        query: Query | None = None,
    ) -> list[Record]:
        with reporting_damage(self.saved.store):
            trial, similarity = self._trial, self._similarity
        arrays = self._arrays(images)
        retrieved = self._index.nearest(arrays["pooled"], arrays.get("sketches")) if self.config.search else None
        inputs = ImageInputs(arrays, np.arange(len(images)), retrieved, [image.digest for image in images])
        captions = trial.caption(inputs, self.decoding)
        records: list[Record] = [
            {"caption": text if self.config.is_typed else as_text(words_of(text))} for text in captions
        ]
        if query:  # a caption has all the words at most as often as it has the rarest
            for record, score in zip(
                records, trial.mentions(inputs, query.words, self.decoding).min(axis=1), strict=True
            ):
                record |= {"score": float(f"{score:.4g}"), "query": query.text}
        if confidence or words:
            explained = trial.explain(inputs, captions, self.decoding, words)
            for record, (value, steps) in zip(records, explained, strict=True):
                record |= {"confidence": round(value, 4)} if confidence else {}
                record |= {"steps": steps} if words else {}
        rows, cosines = similarity.nearest(arrays["pooled"], max(nearest, 1))
        for record, image, near, alike in zip(records, images, rows.tolist(), cosines.tolist(), strict=True):
            reason = image.reason or (UNLIKE if alike[0] < self.saved.least_familiar else None)
            if reason == BLANK:
                nothing = {"caption": "", "score": 0.0, "confidence": 0.0, "steps": []}
                record |= {key: value for key, value in nothing.items() if key in record}
            record |= {"similarity": round(alike[0], 4)} if confidence else {}
            record |= {"unfamiliar": bool(reason), "reason": reason}
            record |= {"nearest": list(map(self._training_image, near, alike))} if nearest else {}
            record |= {"model": self.saved.name}
        return records

    def _sources(self, images: Paths) -> list[Source]:
        return self.reader.sources(images, (".npz",) if self.saved.backbone.is_precomputed else IMAGE_SUFFIXES)

    def _arrays(self, images: Sequence[ModelInput]) -> dict[str, Array]:
        with reporting_damage(self.saved.store):
            extract = self._extract
        found = extract([image.values for image in images])
        return {role: found[kind] for role, kind in self.config.kinds.items()}

    def _records(self, inputs: Iterator[tuple[Record, ModelInput | None]], **options: Any) -> Iterator[Record]:
        while batch := list(islice(inputs, SHARD_IMAGES)):
            readable = [image for _, image in batch if image]
            described = iter(self.describe_inputs(readable, **options) if readable else ())
            for start, image in batch:
                yield start | (next(described) if image else {})

    def _training_image(self, row: int, cosine: float) -> Record:
        memory = self.saved.memory
        named = {"id": memory.image_ids[row], "image": memory.files[row] if memory.files else None}
        return named | {"similarity": round(cosine, 4), "captions": list(map(as_text, memory.captions[row]))}

    @cached_property
    def _extract(self) -> Callable[[Sequence[NDArray[Any]]], dict[str, Array]]:
        if (backbone := self.saved.backbone).is_precomputed:
            return regions_and_their_mean
        extractor: Callable[[Any], dict[str, Array]]
        if backbone.base_model and self.saved.base:
            from rsic.pretrained.tower import Tower

            extractor = Tower(self.saved.base, backbone.side, self._hardware.claim())
        else:
            from rsic.vision.extractor import Extractor

            weights = {part: self.saved.weights(part) for part in backbone.files}
            extractor = Extractor(backbone, weights, self.config.kinds.values(), self._hardware.claim())
        return lambda images: extractor(np.stack(images))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Trial.class_of(self.config).load_tokenizer(self.config, self.saved.vocabulary, self.saved.base)

    @cached_property
    def _trial(self) -> Trial:
        saved, build, tokenizer = self.saved, Trial.class_of(self.config), self._tokenizer
        trial = build(
            self.config, saved.model, saved.widths, tokenizer, lambda: saved.memory, self._hardware, saved.base
        )
        trial.load(saved.weights("model"))
        return trial

    @cached_property
    def _index(self) -> Index:
        return Index(self.saved.memory)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.saved.memory.features)


def load(
    address: StrPath,
    trust_code: bool = False,
    *,
    beam_width: int | None = None,
    bands: Sequence[int] | str | None = None,
    stretch: Sequence[float] | str | None = None,
    any_scale: bool = False,
    device: str = "auto",
    note: Note = log_note,
) -> Captioner:
    """Open a run's `best/` folder, on disk or on S3. A model that contains its author's code needs `trust_code`.

    `beam_width`, `bands` and `stretch` override those spec keys. `any_scale` accepts images whose size or ground
    resolution is far from that of the training images. `device` is `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    from rsic.spec.loading import checked_settings  # imports pydantic, which a bare GPU machine lacks

    need("torch")
    check_device(device)
    given = {"beam_width": beam_width, "bands": bands, "stretch": stretch}
    asked = checked_settings({key: value for key, value in given.items() if value is not None})
    saved = SavedModel.open(address, trust_code)
    if saved.config.search == "approximate":
        need_faiss()
    decoding, has_beam = saved.decoding, asked.beam_width > 1
    if has_beam and not saved.config.is_trained:
        raise InputError("beam_width: this model does not generate word by word, so it has no beam search. Remove it.")
    if beam_width is not None:  # beam search replaces the run's sampling
        rerank = decoding.rerank if has_beam else "none"
        decoding = replace(decoding, beam_width=asked.beam_width, temperature=0.0, rerank=rerank)
    rendering = saved.rendering.changed(asked.bands, asked.stretch)
    if bands is None and not saved.limits and rendering.bands != (1, 2, 3) and sorted(rendering.bands) == [1, 2, 3]:
        note(
            "this model of rsic 0.1.0 does not record whether its bands apply to RGB files, so such files keep their "
            f"colours. If its training files had three bands, add --bands {','.join(map(str, rendering.bands))}."
        )
    chosen = replace(saved, decoding=decoding, rendering=rendering)
    return Captioner(replace(chosen, any_scale=any_scale, are_bands_given=bands is not None), note, device)
