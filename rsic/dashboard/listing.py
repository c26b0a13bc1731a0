"""The list of runs, in sections. Scores share a table only if they have the same references."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rsic.errors import RsicError
from rsic.metrics.scores import references_in
from rsic.nightly.records import NightlyRecords, benchmark_names
from rsic.store import Json, Store
from rsic.store.base import DAMAGE
from rsic.sweep.status import statuses

SHOWN_NIGHTLY_RUNS = 7

ReadRecord = Callable[[NightlyRecords, str], Json | None]


@dataclass(frozen=True)
class Section:
    title: str
    about: str = ""
    runs: list[Json] = field(default_factory=list)
    """The latest first. A nightly run also has its `verdict`."""
    benchmark: str | None = None
    """The name of the nightly benchmark that these runs belong to."""
    older: int = 0
    """How many of its runs are left to its trend page."""


def sections_of(store: Store, read: ReadRecord) -> list[Section]:
    found = {run["name"]: run for run in reversed(statuses(store))}
    nightly = [_benchmark(NightlyRecords(store, name), found, read) for name in benchmark_names(store)]
    sections: dict[object, Section] = {}
    for run in found.values():
        signatures = run["signatures"]
        title = run["dataset"] if signatures else "Several datasets" if run["dataset"] else "Runs without results"
        sizes = " and ".join(f"{_images(signed):,} {split}" for split, signed in signatures.items())
        key = tuple(map(references_in, signatures.values())) or title
        sections.setdefault(key, Section(title, sizes and f"{sizes} images")).runs.append(run)
    return [*sections.values(), *nightly]


def _benchmark(records: NightlyRecords, found: dict[str, Json], read: ReadRecord) -> Section:
    """It takes its runs out of `found`."""
    names, rows = records.runs()[::-1], []
    own = {name: found.pop(name, None) for name in names}
    for name in names[:SHOWN_NIGHTLY_RUNS]:
        run = own[name] or {"name": name, "status": "no results", "is_absent": True, "counts": {}}
        try:
            verdict = (read(records, name) or {})["verdict"]
        except (RsicError, *DAMAGE):  # one damaged record must not hide the others
            verdict = "unreadable"
        rows.append(run | {"verdict": "" if run["status"] == "running" else verdict})
    return Section(f"Nightly: {records.name}", "", rows, records.name, len(names) - len(rows))


def _images(signature: str) -> int:
    return int(signature.split("|")[3].removeprefix("images:"))
