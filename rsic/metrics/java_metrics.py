"""METEOR and SPICE for a whole command: which can be had, why not, and what the store already holds."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from rsic.data.dataset import Words
from rsic.errors import log_note
from rsic.metrics.java import JavaError
from rsic.metrics.meteor import Meteor
from rsic.metrics.ngrams import Floats
from rsic.metrics.spice import Spice
from rsic.store import Store, key_of

FORMAT = 1


class JavaMetrics(ExitStack):
    def __init__(
        self,
        meteor: bool = True,
        spice: bool = True,
        store: Store | None = None,
        note: Callable[[str], None] = log_note,
    ) -> None:
        """Checks at once for Java and its files, and tells `note` what is absent. It starts no jar yet."""
        super().__init__()
        self._store, self._note = store, note
        self._wanted = {"meteor": meteor, "spice": spice}
        self._metrics: Mapping[str, Meteor | Spice] = {"meteor": self.enter_context(Meteor()), "spice": Spice()}
        self.reasons = {name: "it was turned off." for name, is_wanted in self._wanted.items() if not is_wanted}
        for name in self._metrics:
            try:
                if name not in self.reasons:
                    self._metrics[name].check()
            except JavaError as error:
                self._give_up(name, error)

    def statistics(
        self, name: str, candidates: Sequence[Words], references: Sequence[Sequence[Words]]
    ) -> Floats | None:
        """A row for each image, or None; then `reasons` says why."""
        if not self._wanted[name]:
            return None
        file = f"scores/{name}-{key_of(FORMAT, candidates, references)}.json" if self._store else ""
        if self._store and (record := self._store.read_record(file, FORMAT)):
            return np.array(record["statistics"])
        if name in self.reasons:
            return None
        try:
            statistics = self._metrics[name].statistics(candidates, references)
        except JavaError as error:
            self._give_up(name, error)
            return None
        if self._store:
            self._store.write_json(file, {"format": FORMAT, "statistics": statistics.tolist()})
        return statistics

    def stored_only(self, reason: str) -> "JavaMetrics":
        """A twin that starts no Java."""
        twin = JavaMetrics(False, False, self._store)
        twin._wanted, twin.reasons = self._wanted, dict.fromkeys(self._metrics, reason) | self.reasons
        return twin

    def _give_up(self, name: str, error: JavaError) -> None:
        self.reasons[name] = str(error)
        self._note(f"{name.upper()} will be null: {error}")
