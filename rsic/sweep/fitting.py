"""A `consensus` trial. It takes seconds and no gradient steps, so it runs in the driver, with no Ray and no torch."""

import time

import numpy as np
import safetensors.numpy

from rsic.metrics.cider import Cider
from rsic.retrieval.consensus import cross_validated_cider
from rsic.retrieval.lookup import Lookup
from rsic.spec.settings import Decoding
from rsic.sweep.plan import Plan
from rsic.training.records import Task, TrialRecord
from rsic.training.writer import Writer
from rsic.vision.features import open_arrays


def fit(plan: Plan, task: Task) -> TrialRecord:
    """Store it as a trial of one epoch with no weights, and its captions with it."""
    started, config, val = time.perf_counter(), task.config, plan.splits["val"]
    vocabulary, weights = plan.splits["train"].vocabulary(config.min_word_count), safetensors.numpy.save({})
    writer = Writer(config, task.model, weights, {}, vocabulary, memory := Lookup(plan.store, task).memory())
    captions = writer(open_arrays(plan.store, task.features), np.array(val.rows), None, Decoding(config.max_words))
    scores = {"val_cider": float(Cider(val.captions).scores(captions).mean())}
    if config.folds:
        scores["folds_cider"] = cross_validated_cider(memory, config, plan.splits["train"].groups)
    record = TrialRecord(task.key, [{"loss": None, **scores, "seconds": time.perf_counter() - started}])
    plan.store.write(record.best_file, weights)
    record.write(plan.store, task, vocabulary)
    plan.captioning(task, record).compute(writer=writer)
    return record
