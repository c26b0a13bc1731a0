"""The stored scores of a run or an evaluation, the systems in them, and the captions and references behind them.

Users name them as `RUN`, `RUN/evaluations/KEY` or a folder's address, with an optional `:LABEL`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.loading import read_dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import InputError, listing, suggestion
from rsic.evaluation.predictions import GROUP, groups_in
from rsic.evaluation.results import CombinedResults, Configuration, Evaluation, Outside, Results
from rsic.evaluation.results_file import read_evaluation, read_results
from rsic.evaluation.scoreboard import REFERENCES, REFERENCES_FORMAT, outside_file, predictions_file
from rsic.metrics.external import StoredMetrics
from rsic.metrics.scores import Measurement, Scorer, references_in, signature
from rsic.spec.expansion import Labels
from rsic.spec.settings import flat_settings
from rsic.store import Json, StrPath
from rsic.store.runs import EVALUATIONS, RunFolder, locate_scores
from rsic.store.shapes import check_shape

System = Configuration | Outside

_MOST_LISTED = 20
_SHAPE = {
    "tokenizer": {"name": str, "own_tokens": [str]},
    "splits": {"*": [{"image_id": int | str, "file": str, "captions": [str]}]},
}


@dataclass(frozen=True)
class SplitReferences:
    images: list[CaptionedImage]
    groups: list[int] | None
    tokenizer: ScoringTokenizer


@dataclass(frozen=True)
class StoredScores:
    run: RunFolder
    source: Results
    """The results of the run that trained the models."""
    results: Results | Evaluation
    evaluation: str | None = None

    @classmethod
    def open(cls, run: RunFolder, evaluation: str | None = None) -> "StoredScores":
        if (source := read_results(run)) is None:
            raise InputError(
                f"{run.store.address()} has no results of a run {run.name}. `rsic runs` lists them; check --store."
                + suggestion(run.name, set(run.store.folders("runs")) - {run.name})
            )
        if isinstance(source, CombinedResults):
            runs = ", ".join(dataset.run for dataset in source.datasets.values())
            raise InputError(f"{run.name} has several datasets, each with a run. Give one: {runs}.")
        return cls(run, source, read_evaluation(run, evaluation) if evaluation else source, evaluation)

    @property
    def name(self) -> str:
        return self.run.name + f"/{EVALUATIONS}/{self.evaluation}" * bool(self.evaluation)

    @cached_property
    def settings(self) -> Json:
        """The run's spec, with an evaluation's changes."""
        changes = self.results.settings if isinstance(self.results, Evaluation) else {}
        return self.source.spec | changes

    @cached_property
    def _labels(self) -> Labels:
        return self.results.labels

    def label(self, system: System) -> str:
        return system.name if isinstance(system, Outside) else self._labels(system.config)

    @property
    def systems(self) -> list[System]:
        """Those that have scores, with the configurations first and in their order."""
        every: list[System] = [*self.results.ranking, *self.results.outside]
        return [row for row in every if row.is_scored]

    def system(self, label: str | None) -> System:
        """Without a label, it is the configuration that the run chose."""
        if self.source.status == "running" or not any(row.is_scored for row in self.results.ranking):
            raise InputError(f"{self.name} has no scores yet. `rsic status {self.run.name}` shows its progress.")
        if label is None:
            return self.systems[0]
        if len(found := self.matching(label)) == 1:
            return found[0]
        problem = "several configurations match" if found else "no finished configuration matches"
        labels = [self.label(row) for row in found or self.systems]
        raise InputError(
            f'{self.name}: {problem} "{label}". After the colon, write a rank, or words of one of these:'
            + listing(labels[:_MOST_LISTED] + ["..."] * (len(labels) > _MOST_LISTED))
        )

    def matching(self, label: str) -> list[System]:
        """The systems with this label, or else with this rank, or else with all of its words among their settings."""
        wanted = label.casefold().replace(",", " ").split()
        if exact := [row for row in self.systems if self.label(row).casefold().replace(",", " ").split() == wanted]:
            return exact
        ranks = {str(rank): row for rank, row in enumerate(self.results.ranking, 1) if row.is_scored}
        if label.strip() in ranks:
            return [ranks[label.strip()]]
        return [row for row in self.systems if set(map(_plain, wanted)) <= self._words(row)]

    def _words(self, system: System) -> set[str]:
        used = {} if isinstance(system, Outside) else flat_settings(system.settings)
        settings = [f"{key}={value}" for key, value in used.items()]
        names = [str(used.get(key, "")).rpartition(":")[2] for key in ("model", "backbone", "loss")]
        return {_plain(word.casefold()) for word in (*self.label(system).split(), *settings, *names)}

    def references(self, split: str) -> SplitReferences:
        store, file = self.run.store, self._file(REFERENCES)
        if (stored := store.read_record(file, REFERENCES_FORMAT, shape=_SHAPE)) is None:
            return self._references_in_dataset(split)
        with store.checking(file):
            rows, tokenizer = stored["splits"][split], stored["tokenizer"]
            captions = [tuple(tuple(text.split(" ")) for text in row["captions"]) for row in rows]
            images = [CaptionedImage(r["image_id"], r["file"], split, c) for r, c in zip(rows, captions, strict=True)]
            if not self._are_scored(images, split):
                raise ValueError("its references are not those of the results")
        scoring = ScoringTokenizer(tokenizer["name"], frozenset(tokenizer["own_tokens"]))
        return SplitReferences(images, _groups(rows), scoring)

    def _references_in_dataset(self, split: str) -> SplitReferences:
        """Release 0.1.0 did not store them."""
        spec, rows = self.settings, self._predictions(self.systems[0], split)[0]
        advice = f"Run {self.run.name}{' and evaluate it' * bool(self.evaluation)} again, which trains nothing."
        absent = f"{self.name} did not store its references. Put its dataset back. Or: {advice}"
        dataset: Dataset = read_dataset(spec["dataset"], spec.get("text", "tokens"), absent, spec.get("columns", {}))
        by_id = {image.id: image for image in dataset.images}
        images = [by_id[row["image_id"]] for row in rows if row["image_id"] in by_id]
        if not self._are_scored(images, split):
            raise InputError(f"{dataset.address} has changed since {self.name} was scored. {advice}")
        return SplitReferences(images, _groups(rows), ScoringTokenizer.of(dataset))

    def _are_scored(self, images: Sequence[CaptionedImage], split: str) -> bool:
        signed = signature([image.captions for image in images], "")
        return references_in(signed) == references_in(self.results.signatures[split])

    def captions(self, system: System, split: str, references: SplitReferences) -> list[list[str]]:
        """For each seed, the caption of each image."""
        with self.run.store.checking(self._file("trials"), "Run the spec again."):
            by_id = [{row["image_id"]: row["caption"] for row in rows} for rows in self._predictions(system, split)]
            return [[captions[image.id] for image in references.images] for captions in by_id]

    def measure(self, captions: Sequence[Sequence[str]], split: str, references: SplitReferences) -> list[Measurement]:
        """Metrics that need Java or a model come from the store, if the run computed them."""
        external = StoredMetrics(self.run.store, self.results.signatures[split])
        scorer = Scorer([image.captions for image in references.images], external, references.groups)
        return [scorer.measure(list(map(references.tokenizer, texts))) for texts in captions]

    def _predictions(self, system: System, split: str) -> list[list[Json]]:
        if isinstance(system, Outside):
            names = [outside_file(self.results.outside.index(system), split)]
        else:
            trials = self.results.trial_by_id
            names = [predictions_file(key, split) for key in system.trials if trials[key].scores(split)]
        found = []
        for file in map(self._file, names):
            data = self.run.store.read_needed(file)
            with self.run.store.checking(file):
                check_shape(rows := json.loads(data), [{"image_id": int | str, "caption": str}])
            found.append(rows)
        return found

    def _file(self, name: str) -> str:
        return f"runs/{self.name}/{name}"


def open_system(address: StrPath, store: StrPath) -> tuple[StoredScores, System]:
    run, evaluation, label = locate_scores(address, store)
    return (scores := StoredScores.open(run, evaluation)), scores.system(label)


def _plain(word: str) -> str:
    """`learning_rate=1e-4` is `learning_rate=0.0001`."""
    name, _, value = word.partition("=")
    try:
        return f"{name}={float(value)}"
    except ValueError:
        return word


def _groups(rows: Sequence[Json]) -> list[int] | None:
    return groups_in(rows) if any(GROUP in r for r in rows) else None
