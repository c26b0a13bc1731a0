"""The unit of training: a group of trials, usually of one, whose epochs are fused in one process."""

import time
from collections.abc import Sequence

from rsic.device import Hardware
from rsic.errors import explain
from rsic.jobs import Attempt, Outcome, attempt
from rsic.store import StoreError
from rsic.training.jobs import Training, TrainingData
from rsic.training.records import Task


class TrainingGroup:
    def __init__(self, data: TrainingData, tasks: Sequence[Task], reported: Sequence[int]) -> None:
        """The tasks have one `fusion_key`. `reported` has the number of epochs that the caller has seen of each."""
        self.members = {task.key: Training(data, task, epochs) for task, epochs in zip(tasks, reported, strict=True)}
        self._may_fuse = True

    def step(self, hardware: Hardware, run: Attempt = attempt) -> dict[str, Outcome]:
        """An epoch of each member. One that fails or is complete leaves the group."""
        fault = None
        try:
            if len(self.members) > 1 and self._may_fuse:
                self._train_fused(hardware)
        except StoreError:
            raise
        except Exception as error:
            fault = explain(error)
        if fault:  # each member repeats the epoch alone, which shows whose fault it was
            for member in self.members.values():
                member.unload()
        outcomes = {key: run(member, hardware) for key, member in self.members.items()}
        if fault and not any(outcome.error for outcome in outcomes.values()):
            self._may_fuse, first = False, next(iter(outcomes))
            note = f"{len(outcomes)} trials cannot be fused, so they take turns in one process: {fault}"
            outcomes[first] = outcomes[first]._replace(note=note)
        self.members = {key: job for key, job in self.members.items() if not (outcomes[key].error or job.is_complete)}
        return outcomes

    def _train_fused(self, hardware: Hardware) -> None:
        first, *others = members = list(self.members.values())
        leader = first.trial or first.resume(hardware)
        for member in others:
            if not member.trial:
                member.resume(hardware, like=leader)
        # Members are at different epochs if a process died while it was storing them.
        for epochs in {member.record.epochs for member in members}:
            if len(due := [each for each in members if each.is_due and each.record.epochs == epochs]) > 1:
                started = time.perf_counter()
                results = leader.train_fused([member.trial for member in due], epochs + 1)
                seconds = (time.perf_counter() - started) / len(due)
                for member, result in zip(due, results, strict=True):
                    member.fused = result if isinstance(result, Exception) else result | {"seconds": seconds}
