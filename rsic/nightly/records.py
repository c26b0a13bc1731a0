"""`nightly/NAME/` in the store: the record and measurements of each nightly run, the baseline and the trend page."""

import json
import statistics
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rsic.evaluation.comparisons import NO_TEST
from rsic.evaluation.predictions import groups_in
from rsic.evaluation.results import Configuration, Results, Trial
from rsic.evaluation.results_file import from_json
from rsic.nightly.regressions import BEST, no_verdict_note, verdict_of, why_no_verdict, why_one_seed
from rsic.nightly.trend import changes_between, trend_page
from rsic.store import Damaged, Json, Store
from rsic.store.lease import Lease, live_leases
from rsic.store.runs import RunFolder

FORMAT = 1
SHOWN_RUNS = 365


@dataclass(frozen=True)
class NightlyRecords:
    store: Store
    name: str

    def file(self, relative: str) -> str:
        return f"nightly/{self.name}/{relative}"

    def runs(self) -> list[str]:
        return [name.removesuffix(".json") for name in self.store.names(self.file("nights"))]

    def read(self, run: str) -> Json | None:
        return self._read(f"nights/{run}.json")

    def latest(self) -> Json | None:
        """The record of the latest run that has ended."""
        return self._read("latest.json")

    def killed(self) -> Json | None:
        """The record of the last run that started, if it has not ended and its process is gone."""
        run = max(self.runs(), default=None)
        # A run releases its lease after it completes its record, so the lease must be checked first.
        if run is None or _lease_name(run) in live_leases(self.store):
            return None
        return record if (record := self.read(run)) and not record["ended"] else None

    def baseline(self) -> Json | None:
        return self.store.read_record(self.file("baseline.json"), FORMAT)

    @contextmanager
    def lease(self, run: str) -> Iterator[None]:
        """Show that the process is alive. The sweep's own lease does not cover the work before and after the sweep."""
        with Lease(self.store, _lease_name(run), lambda _: None) as lease:  # the sweep's lease prints the notes
            lease.take()
            yield

    def begin(self, record: Json) -> None:
        """Write the record that remains if the process is killed. `latest.json` is unchanged, to avoid false alarms."""
        reason = "the run has not ended. Either it is still running, or it was killed."
        unended = record | {"ended": None, "reasons": [reason]}
        self.store.write_json(self.file(f"nights/{record['run']}.json"), unended)
        self._write_trend()

    def add(self, record: Json) -> None:
        self.store.write_json(self.file(f"nights/{record['run']}.json"), record)
        self.store.write_json(self.file("latest.json"), record)
        self._write_trend()

    def accept(self, record: Json) -> None:
        """Make this record, which must include `captions`, the baseline."""
        self.store.write_json(self.file("baseline.json"), record)
        self._write_trend()

    def trend_page(self, served: Collection[str] | None = None) -> str:
        """In the dashboard, it links to the runs that are `served`."""
        with ThreadPoolExecutor(8) as pool:
            records = list(filter(None, pool.map(self.read, self.runs()[-SHOWN_RUNS:])))
        latest, baseline, changes = records[-1] if records else None, self.baseline(), None
        if latest and baseline and latest["run"] != baseline["run"]:
            changes = changes_between(baseline, latest, self._spec_of(baseline), self._spec_of(latest))
        return trend_page(self.name, records, baseline, changes, served)

    def _read(self, name: str) -> Json | None:
        record = self.store.read_record(self.file(name), FORMAT)
        if not record or "add_seeds" in record or record["verdict"] == "incomplete":
            return record
        baseline = record["baseline"] and self.store.read_record(self.file(f"nights/{record['baseline']}.json"), FORMAT)
        return _without_one_seed_verdicts(record, baseline or record)

    def _spec_of(self, record: Json | None) -> Json | None:
        """None if the run has been deleted."""
        with suppress(Damaged):
            results = record and RunFolder(self.store, record["run"]).read_results()
            return results.get("spec") if results else None
        return None

    def _write_trend(self) -> None:
        self.store.write(self.file("trend.html"), self.trend_page().encode())


def benchmark_names(store: Store) -> list[str]:
    return sorted(store.folders("nightly"))


def _lease_name(run: str) -> str:
    return f"_nightly-{run}"


def _without_one_seed_verdicts(record: Json, baseline: Json) -> Json:
    """Read a record of rsic 0.1.0, which has no `add_seeds`. That release gave verdicts from one seed too."""
    quality, reasons, notes = [], record["reasons"], record["notes"]
    for row in record["quality"]:
        if reason := why_no_verdict(_label_and_seeds(record, row["label"]), _label_and_seeds(baseline, row["label"])):
            fall = f"validation CIDEr of {row['label']} fell "  # as 0.1.0 stored it
            reasons, notes = ([line for line in lines if not line.startswith(fall)] for lines in (reasons, notes))
            notes.append(no_verdict_note(row | {"reason": reason}))
        quality.append(row | {"reason": reason} | (NO_TEST if reason else {}))
    doubts = [row["reason"] for row in quality] or [why_one_seed(*_label_and_seeds(record, BEST))]
    return record | {"quality": quality, "reasons": reasons, "notes": notes, "verdict": verdict_of(reasons, doubts)}


def _label_and_seeds(record: Json, label: str) -> tuple[str, int]:
    """A record counts only the seeds of its best configuration. If that is consensus, all count as having one."""
    measures = record["measures"]
    return next(iter(measures["val_cider"])) if label == BEST else label, measures["seeds"]


def measures_of(stored: Json) -> Json:
    """Configurations are matched by label, so that a changed default is compared with the old default."""
    results = from_json(Results, stored)
    trials, cider, seconds = results.trial_by_id, {}, {}
    for label, row in _by_label(results).items():
        epochs = [epoch["seconds"] for key in row.trials for epoch in trials[key].history]
        cider[label] = row.score("val")
        seconds[f"an epoch of {label}"] = {"each": statistics.median(epochs), "times": len(epochs)}
    if images := results.work.extracted_images:
        each = 1000 * results.work.extraction_seconds / images
        seconds["extracting 1,000 images"] = {"each": each, "times": images / 1000}
    return {
        "val_cider": cider,
        "seconds": seconds,
        "wall_seconds": sum(results.seconds.values()),
        "seeds": results.ranking[0].seeds,
        "signature": results.signatures["val"],
    }


def captions_of(folder: RunFolder, stored: Json) -> dict[str, list[Json]]:
    """For each label, best first: each seed's validation captions. A baseline copies them, to outlast its run."""
    results = from_json(Results, stored)
    captions = {
        trial.id: {str(row["image_id"]): row["caption"] for row in _predictions(folder, trial)}
        for trial in results.trials
    }
    return {label: [captions[key] for key in row.trials] for label, row in _by_label(results).items()}


def groups_of(folder: RunFolder, stored: Json) -> list[int]:
    predictions = _predictions(folder, from_json(Results, stored).trials[0])
    return groups_in(predictions)


def _predictions(folder: RunFolder, trial: Trial) -> list[Json]:
    return json.loads(folder.store.read(folder.file(str(trial.val_predictions))))


def _by_label(results: Results) -> dict[str, Configuration]:
    labels = results.labels
    return {labels(row.config): row for row in results.ranking}
