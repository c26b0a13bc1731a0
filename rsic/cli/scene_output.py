"""The output of `rsic caption` for georeferenced scenes: a layer of tiles or shapes, a page, or an archive."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from rsic.cli.caption_output import Target, text_lines, unfamiliar_sentence
from rsic.cli.console import Display, print_error
from rsic.data.file_names import TIFF_SUFFIXES, tile_name
from rsic.errors import InputError, count, some
from rsic.inference import layers
from rsic.inference.captioner import UNLIKE
from rsic.inference.query import best
from rsic.inference.reader import Record
from rsic.inference.scenes import Captioned, Feature, SceneCaptioner, SceneCounts
from rsic.inference.screening import BLANK
from rsic.reporting.formatting import csv_text
from rsic.reporting.scene_map import check_map_size, map_page
from rsic.store import open_store

if TYPE_CHECKING:
    from rsic.pipeline.archive import RayOptions


class SceneOutput:
    """Each way of writing returns the number of scenes that failed."""

    def __init__(self, work: SceneCaptioner, paths: list[str], display: Display) -> None:
        self._work, self._display, self._model = work, display, work.captioner.saved.name
        self._scenes, self._tallies = work.captioner.reader.sources(paths, TIFF_SUFFIXES), list[SceneCounts]()
        self._unit = "shape" if work.shapes else "tile"

    def archive(self, output: str | None, ray: "RayOptions") -> int:
        from rsic.pipeline.archive import caption_archive

        (folder := open_store(output or "")).check_writable("--output")
        for tally in caption_archive(self._work, self._scenes, folder, ray, self._display):
            self._ended(tally, is_kept=False)
        return self._summed_up([output])

    def write(self, form: str, top: int | None, target: Target, page: Target) -> int:
        """Tiles go to GeoJSON as they are captioned. Shapes and a page need them all."""
        found: Iterable[Captioned] = self._captioned(has_map=bool(page.address))
        if page.address or self._work.shapes:
            found = list(found)
            self._check_shapes(found)
        target.write(self._pieces(form, found, top), self._has_results)
        if page.address and self._has_results():
            by_scene = {scene.label: (scene, list[Captioned]()) for scene in self._scenes}
            for each in found:
                by_scene[each.record["scene"]][1].append(each)
            page.write([map_page(self._work, list(by_scene.values()), top)], self._has_results)
        return self._summed_up([target.address, page.address], top)

    def _captioned(self, has_map: bool) -> Iterator[Captioned]:
        def advance(done: int, total: int) -> None:
            if has_map:
                check_map_size(len(self._scenes), total + sum(tally.captioned for tally in self._tallies))
            if len(self._scenes) == 1:
                self._display.counted("Captioning", f"{self._unit}s", done, total)

        check_map_size(len(self._scenes) * has_map, 0)
        for scene in self._scenes:
            yield from self._work.caption(scene, tally := SceneCounts(scene.label), advance)
            self._ended(tally, is_kept=True)

    def _pieces(self, form: str, found: Iterable[Captioned], top: int | None) -> Iterator[str | bytes]:
        work, shapes = self._work, self._work.shapes
        if form == "text":
            yield from text_lines(map(self._named, best(found, top, lambda each: each.record["score"])))
        elif form == "geojson":
            yield from layers.geojson_lines(work.features(found, top), self._model, self._tallies)
        elif form == "csv":
            yield csv_text(list(map(self._row, work.features(found, top))), keeps_empty=True)
        else:
            features, columns = (
                list(work.features(found, top)),
                layers.column_types(bool(work.query), shapes.columns if shapes else None),
            )
            about = {"model": self._model, "scenes": list(map(asdict, self._tallies))}
            yield (layers.as_geopackage if form == "geopackage" else layers.as_geoparquet)(features, columns, about)

    def _named(self, each: Captioned) -> Record:
        shapes, record = self._work.shapes, each.record
        name = f"{shapes.names[each.shape or 0]} in {record['scene']}" if shapes else tile_name(record)
        return {key: value for key, value in record.items() if key != "confidence"} | {"image": name}

    def _row(self, feature: Feature) -> Record:
        shapes, cells = self._work.shapes, feature["properties"]
        cells = {k: layers.as_text(v) if isinstance(v, list | dict | bytes) else v for k, v in cells.items()}
        names = [shapes.columns[name] for name in layers.LOCATION] if shapes else layers.LOCATION
        place = dict(zip(names, layers.location_cells(feature["geometry"]), strict=True))
        return ({} if shapes else {"image": tile_name(cells)}) | cells | place

    def _check_shapes(self, found: list[Captioned]) -> None:
        if not (shapes := self._work.shapes) or not self._has_results():
            return
        by_problem: dict[str, list[str]] = {}
        for number, problem in shapes.uncaptioned(found).items():
            by_problem.setdefault(problem, []).append(shapes.names[number])
        lines = [f"{some(names, 3)} ({'each ' * bool(names[1:])}{problem})" for problem, names in by_problem.items()]
        if not found:
            raise InputError(f"no shape of {shapes.address} can be captioned: {some(lines, 3)}. Check both CRS.")
        if lines:
            self._display.note(
                f"no caption for {count(sum(map(len, by_problem.values())), 'shape')}: {some(lines, 3)}."
            )

    def _has_results(self) -> bool:
        return any(tally.captioned or not tally.error for tally in self._tallies)

    def _ended(self, tally: SceneCounts, is_kept: bool) -> None:
        self._tallies.append(tally)
        if tally.error:
            kept = f" Its first {count(tally.captioned, self._unit)} are in the output."
            print_error(f"{tally.scene} {tally.error}.{kept if tally.captioned and is_kept else ''}")
        if len(self._scenes) > 1:
            self._display.counted("Captioning", "scenes", len(self._tallies), len(self._scenes))

    def _summed_up(self, outputs: list[str | None], top: int | None = None) -> int:
        finished = [tally for tally in self._tallies if not tally.error]
        # A tally that rsic 0.1.0 stored has no reasons.
        reasons = sum((Counter(tally.reasons or {UNLIKE: tally.unfamiliar}) for tally in finished), Counter[str]())
        captioned = sum(tally.captioned for tally in finished) - reasons[BLANK]
        where = f" into {' and '.join(filter(None, outputs))}" if any(outputs) and finished else ""
        skipped = "" if self._work.shapes else f", and skipped {sum(tally.empty for tally in finished):,} empty"
        kept = f" Kept the best {min(top, captioned):,}." if top else ""
        self._display.stage(
            f"Captioned {count(captioned, self._unit)} of {count(len(finished), 'scene')}{where}{skipped}."
            f"{unfamiliar_sentence(reasons)}{kept} The model is {self._model}."
        )
        return len(self._tallies) - len(finished)
