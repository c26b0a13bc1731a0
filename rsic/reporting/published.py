"""The papers' scores, for the datasets that they are of."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from rsic.metrics.scores import METRICS

PAPERS = {"li-tce": "Li et al.", "zhao-2020": "Zhao et al."}


@dataclass(frozen=True)
class Known:
    key: str
    title: str
    splits: tuple[int, int, int]
    common_words: str
    """They stand in one of its most repeated captions. With the number of images, they tell it in any format."""
    caveat: str = ""


KNOWN = (
    Known("ucm", "UCM-captions", (1_680, 210, 210), "a piece of cropland"),
    Known("sydney", "Sydney-captions", (497, 58, 58), "deep green sparkling sea"),
    Known(
        "rsicd",
        "RSICD",
        (8_734, 1_094, 1_093),
        "many pieces of farmlands",
        "RSICD's two held-out splits give very different scores. The paper does not say which it used; "
        "its scores point to the one of 1,094 images.",
    ),
    Known("coco", "COCO", (113_287, 5_000, 5_000), ""),
)


def known_dataset(audit: Mapping[str, Any]) -> Known | None:
    repeated = " | ".join(row["caption"] for row in audit.get("most_repeated", ()))
    return next((k for k in KNOWN if audit.get("images") == sum(k.splits) and k.common_words in repeated), None)


def published_rows(dataset: Known) -> list[tuple[str, dict[str, float | None]]]:
    """Each one's name and scores."""
    rows = csv.DictReader(files(__package__).joinpath("published.csv").read_text("utf-8").splitlines())
    return [
        (_name(row), {metric: float(row[metric]) if row[metric] else None for metric in METRICS})
        for row in rows
        if row["dataset"] == dataset.key
    ]


def _name(row: Mapping[str, str]) -> str:
    parts = row["method"], row["backbone"], row["loss"], row["gamma"] and f"gamma={row['gamma']}"
    stage = " scst" * (row["stage"] == "scst")
    return f"{' '.join(filter(None, parts))}{stage} ({PAPERS[row['source']]}, table {row['table']})"
