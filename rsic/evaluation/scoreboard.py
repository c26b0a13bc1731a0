"""Scores of trials, configurations and baselines, all against one set of references."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from rsic.data.ptb import as_text
from rsic.data.tokenizer import words_of
from rsic.errors import count
from rsic.evaluation.baselines import HeldOut, baseline_captions, caption_statistics, one_against_the_rest
from rsic.evaluation.predictions import GROUP
from rsic.metrics.cider import Cider
from rsic.metrics.java_metrics import JavaMetrics
from rsic.metrics.scores import Measurement, Scorer, mean_scores, signature, spreads
from rsic.metrics.significance import Intervals, intervals
from rsic.store import Json
from rsic.training.jobs import Captions
from rsic.training.records import Task


class Scoreboard:
    def __init__(
        self, held_out: HeldOut, captions: Mapping[str, Captions], java: JavaMetrics, kept: Mapping[str, str] = {}
    ) -> None:
        """`captions` has those of each trial that can be scored. `kept` names the first stages that stand in."""
        self._held_out, self._java, self.kept = held_out, java, kept
        self._captions = {key: captions[kept.get(key, key)] for key in captions}
        self._scorers = {name: Scorer(split.captions, java, split.groups) for name, split in held_out.splits.items()}
        self._training = {words for image in held_out.train.captions for words in image}
        self._intervals: dict[tuple[str, ...], Intervals] = {}
        self.runs = {key: self._measure(texts) for key, texts in self._captions.items()}
        """For each trial, its measurement on each split."""

    @cached_property
    def signatures(self) -> dict[str, str]:
        tokeniser, left_out = self._held_out.tokeniser.name, self._held_out.left_out
        return {
            name: signature(split.captions, tokeniser, len(split.rows) + left_out.get(name, 0))
            for name, split in self._held_out.splits.items()
        }

    @property
    def groups(self) -> dict[str, int]:
        """How many each split has, where that is fewer than its images."""
        return {name: len(set(split.groups)) for name, split in self._held_out.splits.items() if split.groups}

    def trial(self, key: str) -> Json:
        """The fields of a trial in `results.json` that depend on its captions."""
        files = {name: _file(key, name) for name in self.runs.get(key, {})}
        paths = {"predictions": files.get("test"), "val_predictions": files.get("val")}
        return self._summary([key]) | paths | ({"best_epoch": 0} if key in self.kept else {})

    def configuration(self, keys: Sequence[str]) -> Json:
        """The same for a configuration, over those of its seeds that are scored."""
        scored = [key for key in keys if key in self.runs]
        spread = {name: spreads([self.runs[key][name] for key in scored]) for name in self._scorers if scored}
        return {"seeds": len(scored), **self._summary(scored), "spread": spread}

    def notes(self) -> list[str]:
        if not (empty := sum("" in chain(*captions.values()) for captions in self._captions.values())):
            return []
        return [f"{count(empty, 'trial')} wrote empty captions. Train longer or, with a beam, set length_penalty to 1."]

    def predictions(self, key: str, split: str) -> list[Json]:
        """As COCO results. Images that belong together say so, for `rsic score` and `rsic compare`."""
        images, texts = self._held_out.splits[split], self._captions[key][split]
        groups = images.groups or range(len(texts))
        sizes = Counter(groups)
        return [
            {"image_id": identity, "caption": as_text(words_of(text))} | ({GROUP: group} if sizes[group] > 1 else {})
            for identity, text, group in zip(images.image_ids, texts, groups, strict=True)
        ]

    def write_predictions(self, folder: str) -> None:
        for key, splits in self.runs.items():
            for name in splits:
                self._held_out.store.write_json(f"{folder}/{_file(key, name)}", self.predictions(key, name))

    def baselines(self) -> list[Json]:
        rows = []
        for baseline in baseline_captions(self._held_out):
            statistics = {name: self._statistics(texts) for name, texts in baseline["captions"].items()}
            scores = _alone(self._measure(baseline["captions"]))
            rows.append(baseline | scores | {"captions": statistics, "signatures": self.signatures})
        return [*rows, self._reference_baseline()]

    def _reference_baseline(self) -> Json:
        """It has a reference fewer than the models have, and so a signature of its own."""
        runs, signatures = {}, {}
        for name, split in self._held_out.splits.items():
            if several := [image for image in split.captions if len(image) > 1]:
                groups = [g for g, image in zip(split.groups or (), split.captions, strict=False) if len(image) > 1]
                runs[name] = replace(one_against_the_rest(several, self._java), groups=groups or None)
                signatures[name] = (
                    signature(several, self._held_out.tokeniser.name, len(split.captions)) + "|one-left-out"
                )
        reason = {} if len(runs) == len(self._scorers) else {"reason": "it needs images with two references or more."}
        return {"name": "reference", **_alone(runs), "captions": {}, "signatures": signatures, **reason}

    def _summary(self, keys: Sequence[str]) -> Json:
        summary: Json = {"val": {}, "test": {}, "intervals": {}, "captions": {}}
        for name in self._scorers if keys and keys[0] in self.runs else []:
            runs = [self.runs[key][name] for key in keys]
            if (name, *keys) not in self._intervals:  # a lone seed is both a trial and a configuration
                self._intervals[name, *keys] = intervals(runs)
            each = [self._statistics(self._captions[key][name]) for key in keys]
            means = {field: sum(one[field] for one in each) / len(each) for field in each[0]}
            summary[name], summary["intervals"][name] = mean_scores(runs), self._intervals[name, *keys]
            summary["captions"][name] = each[0] if len(each) == 1 else means
        return summary

    def _measure(self, captions: Captions) -> dict[str, Measurement]:
        """From text, as `rsic score` would, so that the two agree."""
        tokeniser = self._held_out.tokeniser
        return {name: scorer.measure(list(map(tokeniser, captions[name]))) for name, scorer in self._scorers.items()}

    def _statistics(self, texts: list[str]) -> dict[str, float]:
        return caption_statistics(list(map(words_of, texts)), self._training)


def _file(key: str, split: str) -> str:
    return f"trials/{key}/{split}.json"


def _alone(runs: Mapping[str, Measurement]) -> Json:
    scores = {name: mean_scores([run]) for name, run in runs.items()}
    return {"val": {}, "test": {}, **scores, "intervals": {name: intervals([run]) for name, run in runs.items()}}


def kept_first_stages(held_out: HeldOut, tasks: Iterable[Task], captions: Mapping[str, Captions]) -> dict[str, str]:
    """For each SCST trial that is no better on validation, as this run decodes it, the key of its first stage.

    A trial chooses its epoch greedily, since decoding is no part of its key. A beam may order the two stages otherwise.
    """
    pairs = {task.key: task.first_stage for task in tasks if task.key in captions and task.first_stage in captions}
    if not pairs:
        return {}
    cider = Cider(held_out.splits["val"].captions)

    def score(key: str) -> float:
        return cider.scores(list(map(held_out.tokeniser, captions[key]["val"]))).mean()

    return {key: first for key, first in pairs.items() if first and score(key) <= score(first)}
