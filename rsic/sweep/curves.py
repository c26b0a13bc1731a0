"""A trial's curves as a TensorBoard event file. A later epoch only adds to its end, so TensorBoard can follow it."""

import io
import re
from collections.abc import Mapping
from typing import Any

from rsic.training.record import TrialRecord

_TAGS = {"train_loss": "loss", "reward": "reward", "val_cider": "val_cider"}


def events_file(label: str, key: str) -> str:
    """TensorBoard names a curve by its folder."""
    folder = re.sub(r"[^\w.=+ -]", "_", label).encode()[:200].decode(errors="ignore").lstrip(".")
    return f"tensorboard/{folder} ({key[:4]})/events.out.tfevents.rsic"


def events(record: TrialRecord, settings: Mapping[str, Any], started: float, is_complete: bool) -> bytes:
    """Times count the trial's own seconds, from the run's start.

    The settings come last, and only once it `is_complete`: they enter it in the HParams table, which compares trials.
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
