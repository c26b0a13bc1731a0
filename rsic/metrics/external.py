"""A command's metrics that need Java or a model: which are available, why others are not, and stored statistics."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy

import numpy as np

from rsic.data.dataset import Words
from rsic.errors import Note, log_note
from rsic.metrics.base import ExternalMetric
from rsic.metrics.java import JavaError
from rsic.metrics.ngrams import Floats
from rsic.metrics.registry import METRICS
from rsic.store import Store, key_of

TURNED_OFF = "it was turned off."
FORMAT = 1
_SHAPE = {"statistics": list}


class ExternalMetrics(ExitStack):
    def __init__(
        self,
        meteor: bool = True,
        spice: bool = True,
        store: Store | None = None,
        note: Note = log_note,
        bertscore: str | None = None,
    ) -> None:
        """Check for Java and each metric's files, and report what is missing to `note`. No jar starts yet."""
        super().__init__()
        self._store, self._note = store, note
        self._metrics: dict[str, ExternalMetric] = {}
        wanted = {"meteor": meteor, "spice": spice, "bertscore": bertscore}
        self.reasons = {name: TURNED_OFF for name, is_on in wanted.items() if not is_on}
        for name, metric in METRICS.items():
            if isinstance(metric.statistics, type) and name not in self.reasons:
                arguments = (bertscore, store, note) if name == "bertscore" else ()
                self._metrics[name] = self.enter_context(metric.statistics(*arguments))
                try:
                    self._metrics[name].check()
                except JavaError as error:
                    self._give_up(name, error)

    @property
    def signature(self) -> str:
        """The end of the scores' signature."""
        return "".join(f"|{metric.signature}" for metric in self._metrics.values() if metric.signature)

    def statistics(self, name: str, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats:
        """A row for each image, from the store if it has them. Raises `JavaError` if the metric is not available."""
        if name not in self._metrics:
            raise JavaError(TURNED_OFF)

        def compute() -> Floats:
            if name in self.reasons:
                raise JavaError(self.reasons[name])
            try:
                return self._metrics[name].statistics(candidates, references)
            except JavaError as error:
                self._give_up(name, error)
                raise

        if not self._store:
            return compute()
        file = _file(name, candidates, references, self._metrics[name].signature)
        record = self._store.cached_record(file, FORMAT, lambda: {"statistics": compute().tolist()}, _SHAPE)
        return np.array(record["statistics"])

    def stored_only(self, reason: str) -> "ExternalMetrics":
        stored = copy(self)
        stored.reasons = dict.fromkeys(self._metrics, reason) | self.reasons
        return stored

    def _give_up(self, name: str, error: JavaError) -> None:
        self.reasons[name] = str(error)
        self._note(f"{METRICS[name].title} will be null: {error}")


class StoredMetrics(ExternalMetrics):
    """Only the statistics that a run has stored. It needs neither Java nor a model, and writes nothing."""

    def __init__(self, store: Store, signature: str) -> None:
        """`signature` is that of the run's scores."""
        super().__init__(meteor=False, spice=False)
        self._source, self._parts = store, {part.partition(":")[0]: part for part in signature.split("|")}

    def statistics(self, name: str, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats:
        file = _file(name, candidates, references, self._parts.get(name))
        if (record := self._source.read_record(file, FORMAT, shape=_SHAPE)) is None:
            raise JavaError("the run did not compute it.")
        return np.array(record["statistics"])


def _file(name: str, candidates: Sequence[Words], references: Sequence[Sequence[Words]], signature: str | None) -> str:
    return f"scores/{name}-{key_of(FORMAT, candidates, references, *filter(None, [signature]))}.json"
