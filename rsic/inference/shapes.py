"""`rsic caption --at`: the shapes to caption, and their rows with the captions added."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import shapely

from rsic.data.caption_file import CaptionFile
from rsic.data.formats import read_layer
from rsic.data.formats.columns import names_in
from rsic.data.formats.shapes import shape_names
from rsic.data.formats.vectors import Layer
from rsic.data.text_file import locate
from rsic.errors import InputError, Note, some
from rsic.inference.layers import COLUMNS, LOCATION
from rsic.inference.reader import Record
from rsic.inference.scenes import Captioned, Feature
from rsic.store import Folder
from rsic.vision.chips import Locator, why_not_within

NO_GEOMETRY = "has no geometry"


class Shapes:
    """Several rows may have one shape, which is then captioned once."""

    def __init__(self, layer: Layer, address: str, has_query: bool, note: Note) -> None:
        if not any(layer.geometries):
            raise InputError(f"{address} holds no shapes. Draw some polygons or points in it.")
        self._layer, self._names, self.address = layer, [name for name, _ in shape_names(layer)], address
        self._rows: dict[str, list[int]] = {}
        for row, name in enumerate(self._names):
            self._rows.setdefault(name, []).append(row)
        self.names = list(self._rows)
        self.locator = Locator([layer.geometries[rows[0]] for rows in self._rows.values()])
        self.problems: dict[int, str] = {}
        """Why a shape within a scene's bounds has no chip there, by its position."""
        self.shares = Counter[int]()
        """How much of each shape lies within scenes, summed over them."""
        self.index: Any = None
        """That of a GeoDataFrame. Each feature then has its `row` in it."""

        taken = {name.casefold() for name in names_in(layer.rows)}
        added = [name for name in COLUMNS if has_query or name not in ("score", "query")]
        self.columns = {name: _free(name, taken) for name in (*added, *LOCATION)}
        """The name that each of rsic's columns has in the output."""
        self._absent = dict.fromkeys(added)
        if renamed := [f"{name} is called {self.columns[name]}" for name in added if self.columns[name] != name]:
            note(f"{address} has columns of the same names as rsic's, and keeps them. So {some(renamed)}.")

    @classmethod
    def read(cls, source: Any, has_query: bool, note: Note) -> "Shapes":
        """From a vector file or a GeoDataFrame."""
        if isinstance(source, str | os.PathLike):
            file = CaptionFile(*locate(os.fspath(source)))
            return cls(read_layer(file), file.address, has_query, note)
        if not (hasattr(source, "geometry") and hasattr(source, "crs")):
            raise InputError(f"at takes a file of shapes or a GeoDataFrame, and not {type(source).__name__}.")
        if source.crs is None:
            raise InputError("the shapes have no coordinate reference system. Call set_crs first.")
        table = source.to_frame("geometry") if source.ndim == 1 else source
        cells = table.drop(columns=table.geometry.name).astype(object).rename(columns=str)
        rows = cells.where(cells.notna(), None).to_dict("records") or [{} for _ in table.index]
        numbered = [(f"row {number}", row) for number, row in enumerate(rows, 1)]
        layer = Layer.of(CaptionFile(Folder(Path()), "the table"), numbered, list(table.geometry), table.crs)
        (shapes := cls(layer, "the table", has_query, note)).index = table.index
        return shapes

    def uncaptioned(self, found: Sequence[Captioned]) -> dict[int, str]:
        """Why each shape has no caption, by its position."""
        done, geometries = {each.shape for each in found}, self._layer.geometries
        return {
            number: self.problems.get(
                number, why_not_within(self.shares[number]) if geometries[rows[0]] else NO_GEOMETRY
            )
            for number, rows in enumerate(self._rows.values())
            if number not in done
        }

    def features(self, found: Sequence[Captioned], absent: Record | None) -> Iterator[Feature]:
        """With `absent`, every row comes in its place. One with no caption has those values, and the reason."""
        records = [(each.shape or 0, each.record) for each in found]
        if absent is not None:
            records += [(number, absent | {"reason": why}) for number, why in self.uncaptioned(found).items()]
        rows = [(row, record) for number, record in records for row in self._rows[self.names[number]]]
        for row, record in rows if absent is None else sorted(rows, key=lambda each: each[0]):
            added = self._absent | record | {"image": self._names[row]}
            properties = self._layer.rows[row][1] | {self.columns[name]: value for name, value in added.items()}
            geometry = self._layer.geometries[row]
            as_json = json.loads(shapely.to_geojson(shapely.orient_polygons(geometry))) if geometry else None
            yield {"type": "Feature", "geometry": as_json, "properties": properties} | (
                {} if self.index is None else {"row": row}
            )


def _free(name: str, taken: set[str]) -> str:
    """`rsic score` reads a `predicted_caption` as the prediction, and the `caption` beside it as the reference."""
    while name.casefold() in taken:
        name = "predicted_caption" if name == "caption" else f"rsic_{name}"
    return name
