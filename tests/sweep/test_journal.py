import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rsic.errors import InputError
from rsic.jobs import Outcome, Slots
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder
from rsic.sweep import journal
from rsic.sweep.journal import Journal
from rsic.sweep.planning import make_plan
from rsic.sweep.publisher import Publisher
from rsic.sweep.schedule import Status
from rsic.sweep.stages import Sweep
from rsic.sweep.status import read_log
from rsic.training.records import TrialRecord
from tests.helpers import tiny_spec


def record(key, *scores):
    return TrialRecord(key, [{"loss": 1 / (1 + score), "val_cider": score, "seconds": 2.0} for score in scores])


def test_tensorboard_follows_a_trial_epoch_by_epoch(tmp_path):
    store, file = open_store(tmp_path), journal.events_file("../a/b gamma=0.1", "0123456789")
    assert (tmp_path / file).parent.parent == tmp_path / "tensorboard"
    store.grow(file, journal.events(record("k", 1.0), {"gamma": 0.1}, 100.0, is_complete=False))
    assert b"hparams" not in store.read(file), "the table that compares trials has only complete ones"
    reader = EventAccumulator(str((tmp_path / file).parent)).Reload()
    store.grow(file, journal.events(record("k", 1.0, 3.0, 2.0), {"gamma": 0.1}, 100.0, is_complete=True))
    assert b"hparams" in store.read(file)
    assert [(e.step, e.value, e.wall_time) for e in reader.Reload().Scalars("val_cider")] == [
        (1, 1, 102),
        (2, 3, 104),
        (3, 2, 106),
    ]
    assert [event.value for event in reader.Scalars("best_val_cider")] == [1, 3, 3]


def test_a_stop_outlives_a_killed_driver(own_scenes, tmp_path):
    """The trials after it lower the median, so judged anew, it would go on."""
    spec = tiny_spec(own_scenes, loss="tce", gamma=[0.1, 0.2, 0.3, 0.4], epochs=4, grace_epochs=2)
    plan = make_plan(load_spec(spec), open_store(tmp_path), Progress())
    with Journal(RunFolder(plan.store, "tiny"), Progress(), Lease(plan.store, "tiny", print), False) as kept:
        Publisher(state := Sweep(plan, kept), ExternalMetrics(False, False)).begin()
        kept.follow(state)
        for score in (3.0, 2.0, 0.5, 0.4):
            (task,) = state.schedule.start_next(Slots(4))
            (stored := record(task.key, score, score)).write(plan.store, task, plan.splits["train"].vocabulary(1))
            for file in (stored.best_file, stored.state_file):
                plan.store.write(file, b"")
            state.report({task.key: Outcome(stored)})
        assert Sweep(plan).schedule.status[plan.tasks[1].key] is Status.STOPPED
    plan.store.delete(state.folder.file("status.json"))
    assert Sweep(plan).schedule.status[plan.tasks[1].key] is Status.WAITING


@pytest.mark.parametrize("is_job", [False, True])
def test_a_job_keeps_the_whole_log_even_of_a_refusal(tmp_path, monkeypatch, is_job):
    monkeypatch.setattr(journal, "LOG_PART_BYTES", 100)
    folder, lease = RunFolder(open_store(tmp_path), "a"), Lease(open_store(tmp_path), "a", print)
    with pytest.raises(InputError), Journal(folder, Progress(), lease, keeps_refusals=is_job) as kept:
        for number in range(30 * is_job):
            kept.stage(f"step {number}")
            kept.flush()
        raise InputError("no dataset")
    lines = [line.partition(" ")[2] for line in read_log("a", tmp_path).splitlines()]
    assert lines == [*(f"step {number}" for number in range(30)), "error: no dataset"] * is_job
