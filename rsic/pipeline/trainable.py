"""A trial as Tune runs it, on a worker."""

import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ray import tune

from rsic.data.splits import Split
from rsic.device import claim_device
from rsic.errors import explain
from rsic.evaluation.captioning import Captioning
from rsic.pipeline.nodes import SharedFolders
from rsic.pipeline.resources import Request
from rsic.store import Store, StoreError

if TYPE_CHECKING:
    import torch

    from rsic.training.trial import Trial


class TrialActor(tune.Trainable):
    """One step is one epoch. An actor goes on to other trials, so it imports torch once."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        store: Store,
        splits: Mapping[str, Split],
        rows: Mapping[str, list[int]],
        granted: Request,
        shared: SharedFolders,
    ) -> None:
        self._store, self._splits, self._rows, self._granted, self._shared = store, splits, rows, granted, shared
        self._trial: Trial | None = None
        # A trial's clock starts after this. If it fails, the first step reports why.
        with suppress(Exception):
            self._device  # noqa: B018

    @cached_property
    def _device(self) -> "torch.device":
        self._shared.check()
        return claim_device(self._granted.cpus, self._granted.gpus > 0)

    def __repr__(self) -> str:
        return f"trials of {self.config['run']}"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._trial = None
        return True

    def step(self) -> dict[str, Any]:
        """A failure is reported, not raised: Tune would throw the actor away."""
        if not self.config["task"]:
            raise RuntimeError("This is no fault: Tune frees an idle actor's node only when the actor raises.")
        try:
            trial = self._advanced()
        except StoreError as error:  # it would fail every other trial too
            return {"halt": error}
        except Exception as error:
            traceback.print_exc()
            return {"failure": explain(error), "traceback": traceback.format_exc().rstrip()}
        if trial.is_complete:
            self._caption(trial)
        return {"history": trial.record.history, "start_cider": trial.record.start_cider, "processor": self._processor}

    def _caption(self, trial: "Trial") -> None:
        """Here torch is loaded already. The captioning stage does it otherwise, and says what goes wrong."""
        task, decoding = self.config["task"], self.config["decoding"]
        with suppress(Exception):
            Captioning(self._store, task, trial.record, decoding, task.features, self._rows).compute(self._device)

    def _advanced(self) -> "Trial":
        if self._trial is None:
            device = self._device
            from rsic.device import processor_name
            from rsic.training.trial import Trial

            self._processor = processor_name(device)
            self._trial = Trial(self._store, self.config["task"], self._splits, device)
            # A worker may die between storing an epoch and reporting it. That epoch is judged before the next.
            if self._trial.record.epochs > self.config["reported"]:
                return self._trial
        if not self._trial.is_complete:
            self._trial.advance()
        return self._trial
