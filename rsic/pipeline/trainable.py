"""A training job as Ray Tune runs it, on a worker. Workers import this file, so it imports little."""

import sys
from contextlib import suppress
from typing import Any

from ray import tune

from rsic.device import Hardware
from rsic.jobs import attempt
from rsic.pipeline.nodes import SharedFolders
from rsic.store import StoreError
from rsic.training.jobs import Training, TrainingData


class TrialActor(tune.Trainable):
    """One step is one epoch. An actor goes on to other trials, so it imports torch once."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], data: TrainingData, hardware: Hardware, shared: SharedFolders
    ) -> None:
        self._data, self._hardware, self._shared = data, hardware, shared
        self._job: Training | None = None
        # This keeps the import of torch out of the first epoch's time limit. The first step reports any error.
        with suppress(Exception):
            hardware.claim()

    def __repr__(self) -> str:
        return f"trials of {self.config['run']}"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job = None
        return True

    def step(self) -> dict[str, Any]:
        """A failure is reported and not raised, because Tune would discard the actor."""
        if not self.config["task"]:
            raise RuntimeError("This is not a fault: Tune frees an idle actor's node only when the actor raises.")
        try:
            if self._job is None:
                self._shared.check()
                self._job = Training(self._data, self.config["task"], self.config["reported"])
            outcome = attempt(self._job, self._hardware)
        except StoreError as error:
            return {"halt": error}
        if outcome.trace:
            print(outcome.trace, file=sys.stderr)
        return {"outcome": outcome}
