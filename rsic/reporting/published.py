"""The papers' scores, for the datasets that they are of."""

import csv
from collections.abc import Mapping
from importlib.resources import files

from rsic.data.dataset import Known
from rsic.metrics.scores import METRICS

PAPERS = {"li-tce": "Li et al.", "zhao-2020": "Zhao et al."}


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
