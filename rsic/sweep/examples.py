"""`examples.json`: a few held-out images with the models' captions, so that a report needs only the store."""

import base64
import io
from collections.abc import Sequence

import numpy as np

from rsic.data.dataset import Words
from rsic.data.ptb import as_text
from rsic.data.tokenizer import words_of
from rsic.device import Hardware
from rsic.errors import explain
from rsic.evaluation.results import Results, Trial
from rsic.metrics.cider import Cider
from rsic.retrieval.search import nearest_rows
from rsic.spec.registry import BOTTOM_UP, is_trained
from rsic.store import Json, StoreError, key_of
from rsic.store.runs import RunFolder
from rsic.sweep.stages import Sweep
from rsic.training.jobs import Captioning
from rsic.vision.features import ImageRows, open_arrays
from rsic.vision.images import decode

FORMAT = 1
FILE = "examples.json"
SAMPLED, WORST, EXPLAINED = 6, 3, 2
LIKELIEST = 3
PICTURE_SIDE = 224
MOST_REFERENCES = 5


def read_examples(folder: RunFolder, results: Results) -> Json:
    """Empty unless the stored examples belong to these results."""
    stored = folder.store.read_record(folder.file(FILE), FORMAT) or {}
    return stored if stored.get("key") == _key(results) else {}


def store_examples(sweep: Sweep, results: Results) -> str | None:
    """Returns the reason if the examples cannot be made. The run still gets its report then."""
    if not results.best or read_examples(sweep.folder, results).get("explains_worst"):
        return None
    sweep.progress.stage("Making the report's examples")
    try:
        found = _Examples(sweep, results).gathered(results.trial_by_id[results.best.trial])
    except StoreError:
        raise
    except Exception as error:
        found = {"reason": explain(error)}
    sweep.plan.store.write_record(sweep.folder.file(FILE), {"format": FORMAT, "key": _key(results), **found})
    return found.get("reason")


def _key(results: Results) -> str:
    scored = [(trial.id, trial.best_epoch) for trial in results.trials if trial.val]
    return key_of(results.fingerprint, results.best and vars(results.best), scored)


class _Examples:
    def __init__(self, sweep: Sweep, results: Results) -> None:
        self._sweep, self._plan, self._results = sweep, sweep.plan, results
        self._name = "test" if sweep.plan.spec.test else "val"
        self._split = sweep.plan.splits[self._name]
        self._sampled = np.random.default_rng(0).permutation(len(self._split.rows))[:SAMPLED].tolist()

    def gathered(self, best: Trial) -> Json:
        scored = [trial for trial in self._results.trials if trial.val]
        texts, captions = self._texts(best), self._captions(best)
        scores = Cider(self._split.captions).scores(captions)
        worst = np.argsort(scores, kind="stable")[:WORST].tolist()
        images = [*self._sampled, *worst]
        training = {words for image in self._plan.splits["train"].captions for words in image}
        nearest, train = self._nearest(best, images), self._plan.splits["train"]
        pictures = self._pictures([*(self._split.rows[i] for i in images), *(train.rows[n] for n in nearest if n >= 0)])
        retrieved = [
            None if near < 0 else pictures[train.rows[near]] | {"captions": _texts(train.captions[near])}
            for near in nearest
        ]
        cases = [
            pictures[self._split.rows[image]]
            | {"caption": texts[image], "cider": scores[image], "copied": captions[image] in training}
            | {"references": _texts(self._split.captions[image]), "retrieved": found}
            for image, found in zip(images, retrieved, strict=True)
        ]
        trained = [trial for trial in [best, *scored] if is_trained(trial.config["model"])]
        # The driver runs these models, and a large one may not fit there.
        trained = [t for t in trained if not ((base := self._sweep.schedule.tasks[t.id].base) and base.is_large)]
        attending = [
            t for t in trained if t.config["features"] == "grid" and t.config["model"] not in ("nic", "prefix")
        ]
        return {
            "split": self._name,
            "drawn": cases[: len(self._sampled)],
            "worst": cases[len(self._sampled) :],
            "explained": [self._explained(t, worst) for t in {t.id: t for t in trained[:1] + attending[:1]}.values()],
            "explains_worst": True,
        }

    def _stored(self, trial: Trial) -> list[str]:
        return (self._captioning(trial).stored() or {})[self._name]

    def _is_typed(self, trial: Trial) -> bool:
        return self._sweep.schedule.tasks[trial.id].config.is_typed

    def _texts(self, trial: Trial) -> list[str]:
        return self._stored(trial) if self._is_typed(trial) else list(map(as_text, self._captions(trial)))

    def _captions(self, trial: Trial) -> list[Words]:
        return [self._plan.tokenizer(text) if self._is_typed(trial) else words_of(text) for text in self._stored(trial)]

    def _captioning(self, trial: Trial) -> Captioning:
        return self._sweep.captioning(trial.first_stage if trial.first_stage and trial.best_epoch == 0 else trial.id)

    def _nearest(self, trial: Trial, images: list[int]) -> list[int]:
        """The training image that the model retrieved (-1 for none) or, if it does not retrieve, the nearest one."""
        task, train = self._sweep.schedule.tasks[trial.id], self._plan.splits["train"]
        rows = [self._split.rows[image] for image in images]
        if task.config.search:
            nearest = task.lookup(self._plan.store).nearest(task.features)[rows]
        else:
            pooled = open_arrays(self._plan.store, task.features)["pooled"]
            nearest = nearest_rows(pooled[rows], pooled, train.rows)
        return nearest.tolist()

    def _explained(self, trial: Trial, worst: list[int]) -> Json:
        """The decoding steps of the first sampled images and of the worst, with any attention over a grid."""
        captioning, images = self._captioning(trial), [*self._sampled[:EXPLAINED], *worst]
        inputs, captions = captioning.inputs([self._split.rows[image] for image in images]), self._stored(trial)
        explained = captioning.best_trial(Hardware("cpu")).explain(
            inputs,
            [captions[image] for image in images],
            captioning.decoding,
            LIKELIEST,
            attention=captioning.task.config.features == "grid",
        )
        steps = [each for _, each in explained]
        return {"trial": trial.id, "steps": steps[: -len(worst)], "worst": steps[-len(worst) :]}

    def _pictures(self, rows: list[int]) -> dict[int, Json]:
        images, has_pixels = self._plan.images.some(rows), self._plan.spec.listed("backbone") != [BOTTOM_UP]
        jpegs = self._plan.workers.call(_thumbnails, images) if has_pixels else [None] * len(rows)
        return {row: {"image": name, "jpeg": jpeg} for row, name, jpeg in zip(rows, images.names, jpegs, strict=True)}


def _thumbnails(images: ImageRows) -> Sequence[str | None]:
    """JPEG files in base64."""
    found = []
    for name in images.names:
        picture = decode(images.files.read(name), images.rendering)
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        picture.save(file := io.BytesIO(), "JPEG", quality=85)
        found.append(base64.b64encode(file.getvalue()).decode())
    return found


def _texts(captions: Sequence[Words]) -> list[str]:
    return list(dict.fromkeys(map(as_text, captions)))[:MOST_REFERENCES]
