"""The metrics that need Java, for one command: which are available, why others are not, and their stored statistics."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy

import numpy as np

from rsic.data.dataset import Words
from rsic.errors import Note, log_note
from rsic.metrics.base import JavaMetric
from rsic.metrics.java import JavaError
from rsic.metrics.ngrams import Floats
from rsic.metrics.registry import METRICS
from rsic.store import Store, key_of

TURNED_OFF = "it was turned off."
FORMAT = 1


class JavaMetrics(ExitStack):
    def __init__(
        self,
        meteor: bool = True,
        spice: bool = True,
        store: Store | None = None,
        note: Note = log_note,
    ) -> None:
        """Check for Java and each metric's files, and report what is missing to `note`. No jar starts yet."""
        super().__init__()
        self._store, self._note = store, note
        self._metrics: dict[str, JavaMetric] = {}
        self.reasons = {name: TURNED_OFF for name, is_on in {"meteor": meteor, "spice": spice}.items() if not is_on}
        for name, metric in METRICS.items():
            if isinstance(metric.statistics, type) and name not in self.reasons:
                self._metrics[name] = self.enter_context(metric.statistics())
                try:
                    self._metrics[name].check()
                except JavaError as error:
                    self._give_up(name, error)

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
        file, shape = f"scores/{name}-{key_of(FORMAT, candidates, references)}.json", {"statistics": list}
        record = self._store.cached_record(file, FORMAT, lambda: {"statistics": compute().tolist()}, shape)
        return np.array(record["statistics"])

    def stored_only(self, reason: str) -> "JavaMetrics":
        stored = copy(self)
        stored.reasons = dict.fromkeys(self._metrics, reason) | self.reasons
        return stored

    def _give_up(self, name: str, error: JavaError) -> None:
        self.reasons[name] = str(error)
        self._note(f"{METRICS[name].title} will be null: {error}")
