"""Chips: the square windows of scenes around shapes. Each is cut when it is read, and never copied to a disk."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import geopandas
import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import geometry_mask
from rasterio.windows import Window

from rsic.data.caption_file import plain_name
from rsic.data.dataset import SCENE, CaptionedImage, Dataset
from rsic.data.file_names import NameIndex, all_names, image_file, is_hidden, is_tiff_name, natural_order
from rsic.data.formats.vectors import WGS84
from rsic.data.text_file import locate
from rsic.errors import InputError, count, some
from rsic.store import Entry, Folder, Store, key_of, open_store
from rsic.vision.extent import SIDES, ChipSizes, Extent, TileSize
from rsic.vision.rasters import Raster, is_rgb, number_type_of, window_as_geotiff
from rsic.vision.readers import READERS, in_threads
from rsic.vision.rendering import ON_NODATA, OUTSIDE, BadImage, Rendering
from rsic.vision.scenes import opened_scene, pixel_metres

HALF = 0.49
"""This share of a shape must lie within one scene, and this share of that part on data. A seam may halve a shape."""
ON_A_SEAM = "lies across the edges of scenes, with less than half in each; join them with gdalwarp"
_WHOLE = 0.99
_NAME_THE_SCENES = "Name the folder of the scenes with --images, or images in a spec. gdal_translate converts others."
# Shapes are often drawn on the edges or the centres of pixels. Rounding between the two is stable in any CRS.
_ROUNDS_UP = 0.75


class Cut(NamedTuple):
    """A shape in one scene."""

    scene: str
    outline: Any
    """In the scene's pixels."""
    inside: float
    """The share of the shape within the scene's bounds."""


@dataclass(frozen=True)
class Header:
    name: str
    extent: Extent
    crs: str
    transform: Affine
    pixel_bytes: int
    is_tiled: bool = False
    kind: str = ""
    """Its bands and their type."""

    @classmethod
    def of(cls, name: str, source: Any) -> "Header":
        extent, number_type = Extent(source.width, source.height, pixel_metres(source)), number_type_of(source)
        kind = f"{'RGB' if is_rgb(source) else count(source.count, 'band')} of {number_type}"
        size, is_tiled = source.count * np.dtype(number_type).itemsize, source.block_shapes[0][1] < source.width
        return cls(name, extent, source.crs.to_wkt(), source.transform, size, is_tiled, kind)

    def window(self, outline: Any, sizes: ChipSizes) -> Window:
        """A square on the ground, so that resizing does not distort it. At the scene's edge, it is moved inside."""
        (left, top, right, bottom), (width, height, steps) = outline.bounds, self.extent
        aspect = steps[1] / steps[0] if steps and abs(steps[1] / steps[0] - 1) > 0.01 else 1
        side = max(right - left, (bottom - top) * aspect)
        least = sizes.least if side else sizes.point
        smallest = least.in_pixels(self.extent) if least else (SIDES[0], SIDES[0])
        across, down = min(max(round(side), smallest[0]), width), min(max(round(side / aspect), smallest[1]), height)
        if max(across, down) > SIDES[-1]:
            raise BadImage(f"is {max(across, down):,} pixels wide, and a chip may have {SIDES[-1]:,}; split the shape")
        column, row = (math.floor(twice / 2 + _ROUNDS_UP) for twice in (left + right - across, top + bottom - down))
        return Window(min(max(column, 0), width - across), min(max(row, 0), height - down), across, down)


class Locator:
    """Finds the shapes in scenes. The shapes are projected and indexed once for each CRS."""

    def __init__(self, geometries: Sequence[Any]) -> None:
        self._shapes, self._trees = geopandas.GeoSeries(geometries, crs=WGS84), dict[str, tuple[Any, bool]]()

    def cuts(self, scene: Header) -> dict[int, Cut]:
        """For each shape that lies at least partly within the scene, by its position."""
        if scene.crs not in self._trees:
            projected = self._shapes.to_crs(scene.crs)
            is_finite = np.isfinite(projected.bounds).all(axis=1)
            self._trees[scene.crs] = shapely.STRtree(np.where(is_finite, projected, None)), projected.crs.is_geographic
        (tree, is_geographic), frame, found = self._trees[scene.crs], shapely.box(0, 0, *scene.extent[:2]), {}
        for turn in (0, 360, -360) if is_geographic else (0,):  # longitudes may be counted from 0 to 360
            to_map = Affine.translation(turn, 0) @ scene.transform
            near = tree.query(_moved(frame, to_map))
            outlines = shapely.make_valid(_moved(tree.geometries[near], ~to_map))
            for position, outline in zip(near.tolist(), outlines, strict=True):
                if (inside := _share_within(outline, frame)) > 0:
                    found[position] = Cut(scene.name, outline, inside)
        return dict(sorted(found.items()))


def _moved(geometries: Any, transform: Affine) -> Any:
    return shapely.transform(geometries, lambda points: np.column_stack(transform @ tuple(points.T)))


def _share_within(outline: Any, frame: Any) -> float:
    part = outline.intersection(frame)
    if outline.area or outline.length:
        return float(part.area / outline.area if outline.area else part.length / outline.length)
    return float(shapely.get_num_coordinates(part) / shapely.get_num_coordinates(outline))


def coverage_of(source: Any, cut: Cut, window: Window) -> float:
    """The share of the shape that lies on data. For a point or a line, its chip counts. It is 0 if mostly nodata."""
    with Raster(source, Rendering(() if is_rgb(source) else (1,))) as raster:
        has_data = raster.has_data(window)
    if cut.outline.area and not has_data.all():
        corner = Affine.translation(window.col_off, window.row_off)
        has_data = has_data[geometry_mask([cut.outline], has_data.shape, corner, all_touched=True, invert=True)]
    return cut.inside * float(has_data.mean()) if has_data.size and has_data.mean() >= HALF else 0.0


@dataclass(frozen=True)
class Chips(Folder):
    """A store in which each shape's name is a small GeoTIFF. Reading a shape with no usable chip raises BadImage."""

    scenes: Store
    headers: Mapping[str, Header] = field(repr=False, hash=False)
    cuts: Mapping[str, Sequence[Cut] | str] = field(repr=False, hash=False)
    """For each shape, its scenes in order of preference, or why it has none."""
    sizes: ChipSizes
    dataset: str

    @property
    def is_remote(self) -> bool:
        return self.scenes.is_remote

    def address(self, name: str = "") -> str:
        return f"{name} of {self.dataset}" if name else self.scenes.address()

    def read(self, name: str) -> bytes:
        """From the first scene that has data for all of the shape, or else from the one that has the most."""
        best, chip = 0.0, b""
        for cut in self._cuts_of(name):
            window = (header := self.headers[cut.scene]).window(cut.outline, self.sizes)
            open_file = self.scenes.open_for_seeking if header.is_tiled else self.scenes.open
            try:
                with opened_scene(partial(open_file, cut.scene)) as source:
                    if (coverage := coverage_of(source, cut, window)) > best:
                        best, chip = coverage, window_as_geotiff(source, window)
            except BadImage as error:
                raise BadImage(f"lies in {cut.scene}, which {error}") from None
            if best >= _WHOLE:
                break
        if not best:
            raise BadImage(ON_NODATA)
        return chip

    def read_if(self, name: str, admit: Callable[[int], None]) -> bytes:
        header = self.headers[(first := self._cuts_of(name)[0]).scene]
        window = header.window(first.outline, self.sizes)
        admit(window.width * window.height * header.pixel_bytes)
        return self.read(name)

    def exists(self, name: str) -> bool:
        """Whether this machine sees the scenes."""
        return self.scenes.exists(next(iter(self.headers), ""))

    def entries(self, folder: str) -> dict[str, Entry]:
        """A tag changes with the shape, the size of chips and the scenes' files."""
        scenes = {name: (entry.size, entry.tag) for name, entry in self.scenes.entries("").items()}
        return {
            name: Entry(0, key_of(repr(self.sizes), [(scenes.get(c.scene), c.outline.wkb_hex) for c in cuts]))
            for name, cuts in self.cuts.items()
            if not isinstance(cuts, str)
        }

    def as_cut(self) -> dict[str, str | None]:
        """The `least` side that a chip has here, and the side of a `point`'s chip, with which a model cuts new ones."""
        firsts, sides = [cuts[0] for cuts in self.cuts.values() if not isinstance(cuts, str)], []
        for cut in (cut for cut in firsts if cut.outline.envelope.length):
            with suppress(BadImage):
                window = (header := self.headers[cut.scene]).window(cut.outline, self.sizes)
                sides.append(Extent(window.width, window.height, header.extent.steps).footprint or 0)
        has_points = any(not cut.outline.envelope.length for cut in firsts)
        least = self.sizes.least or (TileSize(round(min(sides), 2), True) if sides else self.sizes.point)
        return {"least": str(least), "point": str(self.sizes.point) if has_points or self.sizes.least else None}

    def _cuts_of(self, name: str) -> Sequence[Cut]:
        if isinstance(cuts := self.cuts[name], str):
            raise BadImage(cuts)
        return cuts


def with_chips(dataset: Dataset, images: str | None, chip_size: str | None, split_by: str | None) -> Dataset:
    """Find each shape's scenes: in `images`, which is a folder or one scene, or else in the dataset's folder."""
    sizes = ChipSizes(*[TileSize.of(chip_size, "chip_size")] * 2) if chip_size else ChipSizes()
    scenes, headers, notes = _scenes_in(dataset, images)
    shapes = [image.shape for image in dataset.images if image.shape]
    locator, found = Locator([shape.geometry for shape in shapes]), defaultdict[int, list[Cut]](list)
    for header in headers.values():
        for position, cut in locator.cuts(header).items():
            found[position].append(cut)
    if headers and not found:
        notes.append(_none_inside([shape.geometry for shape in shapes], headers.values(), scenes))

    index = NameIndex((name, name) for name in headers)
    wanted = {shape.scene: index.find(image_file(shape.scene)) for shape in shapes if shape.scene}
    if wanted and not any(wanted.values()) and not any(map(is_tiff_name, wanted)):
        notes.append(f'"{next(iter(wanted))}" is not the name of a scene, so each shape is found by its location.')
        wanted = {}
    cuts: dict[str, Sequence[Cut] | str] = {}
    for position, (image, shape) in enumerate(zip(dataset.images, shapes, strict=True)):
        own = [cut for cut in found[position] if cut.scene in wanted.get(shape.scene, [cut.scene])]
        cuts[image.file] = _preferred(own, headers)
        if not own and shape.scene in wanted:
            problem = "does not cover it" if wanted[shape.scene] else "is not among the scenes"
            cuts[image.file] = f"names the scene {shape.scene}, which {problem}"
    if several := {name: each[0].scene for name, each in cuts.items() if not isinstance(each, str) and each[1:]}:
        notes.append(
            f"found {count(len(several), 'shape')} in several scenes: {some(list(several), 3)}. Each is cut from the "
            f"first by name that has data for all of it, such as {next(iter(several.values()))}. To choose a date, "
            "name the scene's file in a column called scene."
        )

    def by_scene(image: CaptionedImage) -> CaptionedImage:
        own = cuts[image.file]
        return image if image.group or isinstance(own, str) else replace(image, group=own[0].scene)

    grouped = tuple(map(by_scene, dataset.images)) if plain_name(split_by or "") == SCENE else dataset.images
    files = Chips(Path(), scenes, headers, cuts, sizes, dataset.address)
    return replace(dataset, files=files, images=grouped, notes=(*dataset.notes, *notes))


def _preferred(cuts: list[Cut], headers: Mapping[str, Header]) -> list[Cut] | str:
    """A shape's scenes in order, or why it has none. An elevation model or a mask must not pass for its imagery."""
    if not (usable := sorted((cut for cut in cuts if cut.inside >= HALF), key=lambda cut: -min(cut.inside, _WHOLE))):
        return why_not_within(sum(cut.inside for cut in cuts))
    first, *others = (headers[cut.scene] for cut in usable)
    for other in others:
        finer, coarser = sorted(each.extent.resolution or 1 for each in (first, other))
        if other.kind != first.kind or coarser > 1.5 * finer:
            both = " and ".join(f"{h.name} ({h.kind}, {h.extent.resolution:.2g} m)" for h in (first, other))
            return f"lies in {both}; keep one kind of scene in the folder, or name the file in a column called scene"
    return usable


def why_not_within(share: float) -> str:
    """For a shape that no scene holds half of. `share` is the sum over all scenes."""
    return ON_A_SEAM if share >= HALF else OUTSIDE


def _scenes_in(dataset: Dataset, images: str | None) -> tuple[Store, dict[str, Header], list[str]]:
    """The folder, the header of each usable scene, and notes on the others."""
    if images and is_tiff_name(images):
        scenes, name = locate(images)
        names = [name] * scenes.exists(name)
    else:
        scenes = open_store(images) if images else dataset.files
        names = sorted((n for n in all_names(scenes) if is_tiff_name(n) and not is_hidden(n)), key=natural_order)
    if images and not names:
        raise InputError(f"{images} is missing, or holds no GeoTIFF. {_NAME_THE_SCENES}")

    def header(name: str) -> Header | str:
        try:
            with opened_scene(partial(scenes.open_for_seeking, name)) as source:
                return Header.of(name, source)
        except BadImage as error:
            return f"{name} {error}"

    found = in_threads(header, names, READERS if scenes.is_remote else 1)
    notes = [f"{scenes.address()} holds no GeoTIFF. {_NAME_THE_SCENES}"] * (not names)
    if unusable := [each for each in found if isinstance(each, str)]:
        notes.append(f"left out {count(len(unusable), 'scene')}: {some(unusable, 3)}.")
    return scenes, {each.name: each for each in found if isinstance(each, Header)}, notes


def _none_inside(geometries: Sequence[Any], headers: Iterable[Header], scenes: Store) -> str:
    first = next(iter(headers))
    middle = shapely.Point(first.transform @ (first.extent.width / 2, first.extent.height / 2))
    scene, shape = geopandas.GeoSeries([middle], crs=first.crs).to_crs(WGS84)[0], geometries[0].centroid
    return (
        f"no shape lies in a scene of {scenes.address()}. The first shape is at longitude {shape.x:.4f}, latitude "
        f"{shape.y:.4f}, and {first.name} is at {scene.x:.4f}, {scene.y:.4f}. Check the CRS of both."
    )
