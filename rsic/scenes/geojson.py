"""Tiles as one GeoJSON file, written as they come."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from rsic.scenes.captioning import Feature, Tally

FORMAT = 1


def geojson_lines(features: Iterable[Feature], tallies: Sequence[Tally]) -> Iterator[str]:
    """`tallies` are read last, when the features have filled them."""
    yield '{"type": "FeatureCollection", "features": ['
    for number, feature in enumerate(features):
        yield f"{',' * bool(number)}\n{json.dumps(feature, allow_nan=False)}"
    yield f'\n], "rsic": {json.dumps({"format": FORMAT, "scenes": list(map(asdict, tallies))})}}}\n'
