"""A run's log, `status.json` and TensorBoard curves, which are written to its folder while it runs."""

import io
import re
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any

from rsic.errors import RsicError, explain
from rsic.progress import Progress, Tenths, TrialRows
from rsic.store.lease import Lease, LeaseLost, every
from rsic.store.runs import RunFolder
from rsic.sweep.stages import Sweep
from rsic.training.records import TrialRecord

FLUSH_SECONDS = 2
# S3 cannot append, so each flush sends the whole of the log's last part.
LOG_PART_BYTES = 256 * 1024

_TAGS = {"train_loss": "loss", "reward": "reward", "val_cider": "val_cider"}


class Journal(Progress, ExitStack):
    """Stores all progress, and passes it on to `shown`. It reads the sweep that it follows, and never changes it."""

    def __init__(self, folder: RunFolder, shown: Progress, lease: Lease, keeps_refusals: bool) -> None:
        """With `keeps_refusals`, the log is stored even if the run fails before it begins."""
        super().__init__()
        self._folder, self._shown, self._lease, self._keeps_refusals = folder, shown, lease, keeps_refusals
        self._sweep: Sweep | None = None
        self._stage = ""
        self._tenths = Tenths()
        self._log_name = f"logs/{datetime.now(UTC):%Y%m%d-%H%M%S.%f}"
        self._log_part, self._log = 1, b""
        self._lines: list[str] = []
        self._curve_epochs: dict[str, int] = {}
        """How many epochs each trial's curves have."""
        self._flushing = threading.Lock()
        self.push(self._log_ending)

    def _log_ending(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self.log("Interrupted." if isinstance(error, KeyboardInterrupt) else f"error: {explain(error)}")
        if not isinstance(error, LeaseLost) and (self._sweep or self._keeps_refusals):
            with suppress(*[RsicError] * (error is not None)):  # the first error says more
                self.flush()

    def follow(self, sweep: Sweep) -> None:
        """Start writing to the store."""
        if not self._sweep:  # after a repair, a second sweep takes the place of the first
            self.enter_context(every(FLUSH_SECONDS, self.flush))
        self._sweep = sweep

    def log(self, text: str) -> None:
        self._lines.append(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}\n")

    def note(self, text: str) -> None:
        self.log(f"note: {text}")
        self._shown.note(text)

    def stage(self, text: str) -> None:
        self._enter(text)
        self._shown.stage(text)

    def waiting(self, text: str | None) -> None:
        """The text goes into the lease, because a run that has not begun writes no status."""
        self._lease.announce(text)
        if text:
            self.log(text)
        self._shown.waiting(text)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        self._enter(f"{work}: {done:,}/{total:,} {units}", is_logged=self._tenths.is_new(done, total))
        self._shown.counted(work, units, done, total)

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        if epoch:
            self._lease.check()
            self.log(epoch)
        self._shown.trials(rows, epoch)

    def save_status(self) -> None:
        with self._flushing:
            self._lease.check()
            if self._sweep:
                self._folder.write_status(self._sweep.status() | {"stage": self._stage, "updated": time.time()})

    def flush(self) -> None:
        self.save_status()
        with self._flushing:
            self._write_log()
        if self._sweep:
            self._write_tensorboard(self._sweep)

    def _enter(self, stage: str, is_logged: bool = True) -> None:
        self._lease.check()
        self._stage = stage
        if is_logged:
            self.log(stage)

    def _write_log(self) -> None:
        if lines := self._lines[:]:
            log = self._log + "".join(lines).encode(errors="backslashreplace")
            self._folder.store.grow(self._folder.file(f"{self._log_name}-{self._log_part:04}.log"), log)
            del self._lines[: len(lines)]
            self._log = log
            if len(log) > LOG_PART_BYTES:
                self._log_part, self._log = self._log_part + 1, b""

    def _write_tensorboard(self, sweep: Sweep) -> None:
        schedule = sweep.schedule
        for key in list(schedule.status):
            if (record := schedule.records[key]).epochs > self._curve_epochs.get(key, 0):
                settings = schedule.labels.settings(schedule.tasks[key].config.as_dict())
                file = self._folder.file(events_file(schedule.label(key), key))
                is_complete = record.is_complete(schedule.tasks[key].config)
                with self._flushing:
                    self._folder.store.grow(file, events(record, settings, sweep.started, is_complete))
                self._curve_epochs[key] = record.epochs


def events_file(label: str, key: str) -> str:
    """TensorBoard names a curve by its folder."""
    folder = re.sub(r"[^\w.=+ -]", "_", label).encode()[:200].decode(errors="ignore").lstrip(".")
    return f"tensorboard/{folder} ({key[:4]})/events.out.tfevents.rsic"


def events(record: TrialRecord, settings: Mapping[str, Any], started: float, is_complete: bool) -> bytes:
    """Times count the trial's own seconds, from the run's start.

    A later epoch only appends, so TensorBoard can follow the file. The settings come last, once the trial is
    complete, because they add it to the HParams table, which compares trials.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer, best, clock = RecordWriter(file := io.BytesIO()), 0.0, started

    def write(**fields: Any) -> None:
        writer.write(Event(wall_time=clock, **fields).SerializeToString())

    write(file_version="brain.Event:2")
    for step, epoch in enumerate(record.history, 1):
        best, clock = max(best, epoch["val_cider"]), clock + epoch["seconds"]
        scalars = {tag: epoch[name] for tag, name in _TAGS.items() if epoch.get(name) is not None}
        scalars |= {"best_val_cider": best}
        write(step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()]))
    if is_complete:
        write(summary=hparams_pb(dict(settings), trial_id=record.key, start_time_secs=started))
    return file.getvalue()
