"""Scoring trials, configurations and baselines against one set of references, and ranking the configurations."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from rsic.data.ptb import as_text
from rsic.data.tokenizer import words_of
from rsic.errors import count
from rsic.evaluation.baselines import HeldOut, baseline_captions, caption_statistics, one_against_the_rest
from rsic.evaluation.comparisons import compare, compare_outside
from rsic.evaluation.predictions import GROUP
from rsic.evaluation.results import (
    SPLITS,
    Baseline,
    Configuration,
    Leaderboard,
    Outside,
    Scored,
    Tested,
    Trial,
    rival_of,
    without_partial_scores,
)
from rsic.metrics.by_group import scores_by_group
from rsic.metrics.cider import Cider
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.scores import Measurement, Scorer, mean_scores, signature, spreads
from rsic.metrics.significance import intervals
from rsic.spec.selection import Entry
from rsic.store import Json
from rsic.training.jobs import Captions
from rsic.training.records import Task

REFERENCES, REFERENCES_FORMAT = "references.json", 1


class Scoreboard:
    def __init__(
        self,
        held_out: HeldOut,
        captions: Mapping[str, Captions],
        external: ExternalMetrics,
        kept: Mapping[str, str] = {},
        typed: Container[str] = (),
    ) -> None:
        """`captions` has each trial that can be scored. `kept` maps an SCST trial to the first stage replacing it.

        The trials in `typed` write text as it is shown. The others write scored words.
        """
        self._typed = typed
        self._held_out, self._external, self.kept = held_out, external, kept
        self._captions = {key: captions[kept.get(key, key)] for key in captions}
        self._scorers = {
            name: Scorer(split.captions, external, split.groups) for name, split in held_out.splits.items()
        }
        self._training = {words for image in held_out.train.captions for words in image}
        self._means: dict[tuple[str, ...], Scored] = {}
        self.runs = {key: self._measure(texts) for key, texts in self._captions.items()}
        """For each trial, its measurement on each split."""
        unscored = Counter(held_out.skipped) + Counter(held_out.left_out)
        self.signatures = {
            name: signature(split.captions, held_out.tokenizer.name, len(split.rows) + unscored[name])
            + external.signature
            for name, split in held_out.splits.items()
        }

    def leaderboard(
        self,
        configurations: Iterable[Configuration],
        trials: Iterable[Trial],
        control: Entry | None = None,
        keeps_order: bool = False,
    ) -> Leaderboard:
        """Score and compare the configurations. They are sorted by validation alone, unless `keeps_order` is set."""
        ranking = without_partial_scores(list(map(self._configuration, configurations)))
        if not keeps_order:
            ranking.sort(key=lambda row: (not row.val, -row.merit))
        compare(ranking, self.runs, control)
        outside = self._outside() if self.runs else []
        compare_outside(outside, ranking, self.runs, control)
        for row in filter(None, [ranking[0], rival_of(ranking)]) if ranking and ranking[0].is_scored else ():
            self._add_groups(row, [self.runs[key] for key in row.trials if key in self.runs])
        by_id, splits = {trial.id: trial for trial in trials}, self._held_out.splits
        return Leaderboard(
            ranking=ranking,
            trials=[self.trial(by_id[key]) for row in ranking for key in row.trials],
            baselines=self._baselines() if self.runs else [],
            outside=[system for system, _ in outside],
            signatures=self.signatures,
            skipped_images=self._held_out.skipped,
            images={name: len(split.rows) for name, split in splits.items()},
            groups={name: len(set(split.groups)) for name, split in splits.items() if split.groups},
        )

    def trial(self, trial: Trial) -> Trial:
        files = {name: predictions_file(trial.id, name) for name in self.runs.get(trial.id, {})}
        return replace(
            trial,
            **vars(self._mean_over([trial.id] if files else [])),
            best_epoch=0 if trial.id in self.kept else trial.best_epoch,
            predictions=files.get("test"),
            val_predictions=files.get("val"),
        )

    def _configuration(self, row: Configuration) -> Configuration:
        """The configuration with its mean scores, over those of its seeds that are scored."""
        scored = [key for key in row.trials if key in self.runs]
        spread = {name: spreads([self.runs[key][name] for key in scored]) for name in self._scorers if scored}
        return replace(row, **vars(self._mean_over(scored)), seeds=len(scored), spread=spread, by_group=None)

    def notes(self, stopped: Container[str] = ()) -> list[str]:
        ranked = (captions for key, captions in self._captions.items() if key not in stopped)
        if not (empty := sum("" in chain(*captions.values()) for captions in ranked)):
            return []
        return [f"{count(empty, 'trial')} wrote empty captions. Train longer or, with a beam, set length_penalty to 1."]

    def predictions(self, key: str, split: str) -> list[Json]:
        """In the COCO results format."""
        texts = self._captions[key][split]
        shown = texts if key in self._typed else [as_text(words_of(text)) for text in texts]
        return self._records(split, ({"caption": text} for text in shown))

    def write_captions(self, folder: str) -> None:
        """Each system's predictions, and the references, so that `rsic compare` needs only the store."""
        store, tokenizer, splits = self._held_out.store, self._held_out.tokenizer, self._held_out.splits
        for key, measured in self.runs.items():
            for name in measured:
                store.write_json(f"{folder}/{predictions_file(key, name)}", self.predictions(key, name))
        if not self.runs:
            return
        for name in store.names(f"{folder}/outside"):
            store.delete(f"{folder}/outside/{name}")
        for place, system in enumerate(self._held_out.outside):
            for name, captions in system.words.items():
                records = self._records(name, ({"caption": as_text(words)} for words in captions))
                store.write_json(f"{folder}/{outside_file(place, name)}", records)
        references: Json = {
            "tokenizer": {"name": tokenizer.name, "own_tokens": sorted(tokenizer.own_tokens)},
            "splits": {},
        }
        for name, split in splits.items():
            images = zip(split.files, split.captions, strict=True)
            fields = ({"file": file, "captions": list(map(" ".join, captions))} for file, captions in images)
            references["splits"][name] = self._records(name, fields)
        store.write_json(f"{folder}/{REFERENCES}", {"format": REFERENCES_FORMAT, **references})

    def _records(self, split: str, fields: Iterable[Json]) -> list[Json]:
        """Related images name their group, for `rsic score` and `rsic compare`."""
        images = self._held_out.splits[split]
        sizes = Counter(groups := images.groups or range(len(images.rows)))
        return [
            {"image_id": identity, **own} | ({GROUP: group} if sizes[group] > 1 else {})
            for identity, own, group in zip(images.image_ids, fields, groups, strict=True)
        ]

    def _outside(self) -> list[tuple[Outside, dict[str, Measurement]]]:
        found = []
        for system in self._held_out.outside:
            measured = {name: self._scorers[name].measure(words) for name, words in system.words.items()}
            scored = _scored({name: [run] for name, run in measured.items()})
            scored.captions = {name: caption_statistics(words, self._training) for name, words in system.words.items()}
            self._add_groups(row := Outside(**vars(scored), name=system.name, files=system.files), [measured])
            found.append((row, measured))
        return found

    def _add_groups(self, row: Tested, seeds: Sequence[Mapping[str, Measurement]]) -> None:
        if categories := self._held_out.categories:
            row.by_group = {
                name: scores_by_group([seed[name] for seed in seeds], categories[name]) for name in seeds[0]
            }

    def _baselines(self) -> list[Baseline]:
        rows = []
        for stored in baseline_captions(self._held_out):
            scored = _scored({name: [run] for name, run in self._measure(stored["captions"]).items()})
            scored.captions = {name: self._statistics(texts) for name, texts in stored["captions"].items()}
            rows.append(Baseline(**stored | vars(scored), signatures=self.signatures))
        return [*rows, self._reference_baseline()]

    def _reference_baseline(self) -> Baseline:
        """It is scored against one reference fewer than the models are, so it has its own signature."""
        runs, signatures = {}, {}
        for name, split in self._held_out.splits.items():
            if several := [image for image in split.captions if len(image) > 1]:
                groups = [g for g, image in zip(split.groups or (), split.captions, strict=False) if len(image) > 1]
                runs[name] = [replace(one_against_the_rest(several, self._external), groups=groups or None)]
                signed = signature(several, self._held_out.tokenizer.name, len(split.captions))
                signatures[name] = f"{signed}{self._external.signature}|one-left-out"
        reason = None if len(runs) == len(self._scorers) else "it needs images with two references or more."
        return Baseline(**vars(_scored(runs)), name="reference", signatures=signatures, reason=reason)

    def _mean_over(self, keys: list[str]) -> Scored:
        if not keys:
            return Scored()
        if tuple(keys) not in self._means:  # a single seed is both a trial and a configuration
            scored = _scored({name: [self.runs[key][name] for key in keys] for name in self._scorers})
            for name in self._scorers:
                each = [self._statistics(self._captions[key][name], key in self._typed) for key in keys]
                means = {field: sum(one[field] for one in each) / len(each) for field in each[0]}
                scored.captions[name] = each[0] if len(each) == 1 else means
            self._means[tuple(keys)] = scored
        return self._means[tuple(keys)]

    def _measure(self, captions: Captions) -> dict[str, Measurement]:
        """Tokenize the text as `rsic score` does, so that the two agree."""
        tokenizer = self._held_out.tokenizer
        return {name: scorer.measure(list(map(tokenizer, captions[name]))) for name, scorer in self._scorers.items()}

    def _statistics(self, texts: list[str], is_typed: bool = False) -> dict[str, float]:
        words = [self._held_out.tokenizer(text) if is_typed else words_of(text) for text in texts]
        return caption_statistics(words, self._training)


def predictions_file(key: str, split: str) -> str:
    return f"trials/{key}/{split}.json"


def outside_file(place: int, split: str) -> str:
    return f"outside/{place + 1}/{split}.json"


def _scored(runs: Mapping[str, Sequence[Measurement]]) -> Scored:
    """From each split's measurements, one for each seed."""
    val, test = (mean_scores(runs[name]) if name in runs else {} for name in SPLITS)
    return Scored(val=val, test=test, intervals={name: intervals(seeds) for name, seeds in runs.items()})


def kept_first_stages(held_out: HeldOut, tasks: Iterable[Task], captions: Mapping[str, Captions]) -> dict[str, str]:
    """For each SCST trial that is no better on validation, as this run decodes it, the key of its first stage.

    A trial selects its epoch by greedy decoding, as decoding is not part of its key. Beam search may prefer the other
    stage.
    """
    pairs = {task.key: task.first_stage for task in tasks if task.key in captions and task.first_stage in captions}
    if not pairs:
        return {}
    cider = Cider(held_out.splits["val"].captions)

    def score(key: str) -> float:
        return cider.scores(list(map(held_out.tokenizer, captions[key]["val"]))).mean()

    return {key: first for key, first in pairs.items() if first and score(key) <= score(first)}
