import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.tune.schedulers import ASHAScheduler

from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.sweep.schedule import Schedule, Status, rungs
from rsic.training.records import Task, TrialRecord
from tests.benchmarks.stopping import CURVES, replay, replayed
from tests.helpers import ROOT


def sweep(**settings):
    """Trials are named `GAMMA/SEED`, where the control's gamma is None; then any model, plug-in and SCST."""
    spec = load_spec({"name": "a", "dataset": "d", "loss": ["tce", "pce"], "epochs": 5, "grace_epochs": 2} | settings)
    return spec, [Task(_name(c), c, Component(c.model), None, {}, "", _name(c.first_stage)) for c in spec.trials()]


def _name(config):
    if config:
        others = (value for value in (config.model, config.plugin, config.scst) if value not in ("lstm", "none"))
        return "/".join(map(str, [config.gamma, config.seed, *others]))


def history(curve):
    return [{"val_cider": score, "seconds": 1.0} for score in curve]


def resumed(curves, stopped_before=(), **settings):
    spec, tasks = sweep(**settings)
    records = {task.key: TrialRecord(task.key, history(curves.get(task.key, []))) for task in tasks}
    return Schedule(spec, tasks, records, stopped_before)


def test_rungs_double_and_leave_out_the_last_epoch():
    assert (rungs(40, 10), rungs(5, 9)) == ([10, 20], [])
    assert [rungs(epochs, None) for epochs in (2, 10, 100)] == [[], [2, 4, 8], [4, 8, 16, 32, 64]]
    assert rungs(20, None, warmup_epochs=2.5) == [5, 10]
    assert [rungs(50, None, captions=captions)[0] for captions in (8_400, 4_000, 500)] == [2, 4, 5]
    assert rungs(8, None, captions=500) == [4]


def test_a_stop_at_the_rung_of_an_earlier_release_stays():
    curves, settings = {"None/0": [5] * 50, "0.1/0": [1] * 5}, {"epochs": 50, "grace_epochs": None}
    assert resumed(curves, ["0.1/0"], **settings).status["0.1/0"] is Status.STOPPED
    for change in ({"grace_epochs": 10}, {"early_stopping": "none"}):
        assert resumed(curves, ["0.1/0"], **settings | change).status["0.1/0"] is Status.WAITING


def test_the_default_grace_period_loses_little_on_the_stored_curves():
    stored = json.loads(CURVES.read_text())

    def most_lost(grace):
        return max(replayed(name, curves, grace, cores)[2] for name, curves in stored.items() for cores in (1, 2, 8))

    assert len(stored) >= 3 and most_lost(None) < 0.1 < most_lost(1)


@given(st.lists(st.lists(st.integers(0, 9), min_size=9, max_size=9), min_size=2, max_size=7))
def test_it_stops_the_trials_that_rays_asha_stops(curves):
    spec, tasks = sweep(loss="tce", gamma=[(i + 1) / 10 for i in range(len(curves))], epochs=9)
    histories = {task.key: history(curve) for task, curve in zip(tasks, curves, strict=True)}
    ours, seconds = replay(spec, tasks, histories, at_once=1)
    assert seconds == sum(record.epochs for record in ours.records.values())
    asha = ASHAScheduler("epoch", "best", "max", max_t=9, grace_period=2, reduction_factor=2)
    for task, curve in zip(tasks, curves, strict=True):
        asha.on_trial_add(None, trial := type("Trial", (), {"trial_id": task.key}))
        verdicts = (asha.on_trial_result(None, trial, {"epoch": n, "best": max(curve[:n])}) for n in range(1, 10))
        assert ours.records[task.key].epochs == next(n for n, verdict in enumerate(verdicts, 1) if verdict == "STOP")


def test_only_first_seeds_compete_and_a_control_that_is_needed_is_not_stopped():
    spec, tasks = sweep(gamma=[0.1, 0.2], seed=[0, 1])
    levels = {"None/0": 2, "None/1": 0, "0.1/0": 9, "0.1/1": 0, "0.2/0": 3, "0.2/1": 9}
    schedule, _ = replay(spec, tasks, {key: history([level] * 5) for key, level in levels.items()}, at_once=6)
    epochs = {key: record.epochs for key, record in schedule.records.items()}
    assert epochs == {"None/0": 5, "None/1": 5, "0.1/0": 5, "0.1/1": 5, "0.2/0": 2, "0.2/1": 0}
    assert (schedule.having(Status.STOPPED), schedule.having(Status.SKIPPED)) == (["0.2/0"], ["0.2/1"])


def epochs_at(levels, **settings):
    """How far each trial gets, one after another, if its curve is flat at the level of its place in the sweep."""
    spec = load_spec({"name": "a", "dataset": "d", "epochs": 5, "grace_epochs": 2} | settings)
    tasks = [Task(str(n), c, Component(c.model), None, {}, "", None) for n, c in enumerate(spec.trials())]
    histories = {task.key: history([level] * 5) for task, level in zip(tasks, levels, strict=True)}
    return [record.epochs for record in replay(spec, tasks, histories, at_once=1)[0].records.values()]


@pytest.mark.parametrize(
    "axis",
    [{"learning_rate": [0.1, 0.2, 0.3]}, {"model": ["lstm", "nic", "soft"]}, {"backbone": ["a", "b", "c"]}],
    ids=str,
)
def test_a_sweep_of_the_default_loss_stops_its_weak_trials(axis):
    assert epochs_at([5, 1, 6], **axis) == [5, 2, 5]


def test_the_control_of_an_ablation_is_exempt_too():
    axes = {"label_smoothing": [0, 0.1], "learning_rate": [0.1, 0.2]}
    assert (epochs_at([9, 1, 9, 9], **axes), epochs_at([9, 9, 9, 1], **axes)) == ([5, 5, 5, 5], [5, 5, 5, 2])


@pytest.mark.parametrize("fate", ["stopped", "failed", "alive"])
def test_a_control_is_exempt_until_each_trial_that_is_tested_against_it_is_stopped_or_has_failed(fate):
    schedule = resumed({"0.1/0/nic": [9] * 5, "None/0/nic": [9] * 5}, model=["lstm", "nic"])
    list(iter(schedule.start_next, []))
    if fate == "failed":
        schedule.fail("0.1/0", "a fault")
    else:
        schedule.report(TrialRecord("0.1/0", history([1 if fate == "stopped" else 10] * 2)))
    schedule.report(TrialRecord("None/0", history([1] * 2)))
    assert schedule.status["None/0"] == ("running" if fate == "alive" else "stopped")


def test_a_stopped_control_goes_on_once_a_new_trial_is_tested_against_it():
    curves = {"0.1/0/nic": [9] * 5, "None/0/nic": [9] * 5, "None/0": [1] * 2, "0.1/0": [1] * 2}
    again = partial(resumed, curves, ["None/0", "0.1/0"], model=["lstm", "nic"])
    assert again().having(Status.STOPPED) == ["0.1/0", "None/0"]
    assert again(gamma=[0.1, 0.2]).having(Status.STOPPED) == ["0.1/0"]


def test_a_later_draw_revives_the_control_that_it_needs():
    spec, tasks = sweep(model=["lstm", "nic"])
    curves = {"0.1/0/nic": [9] * 5, "None/0/nic": [9] * 5, "None/0": [1] * 2}
    records = {task.key: TrialRecord(task.key, history(curves.get(task.key, []))) for task in tasks}
    schedule = Schedule(spec, [task for task in tasks if task.key in curves], records)
    assert schedule.having(Status.STOPPED) == ["None/0"]
    schedule.add([task for task in tasks if task.key not in curves], records, ())
    assert schedule.having(Status.WAITING) == ["None/0", "0.1/0"]


@pytest.mark.parametrize("job", sorted(ROOT.glob("jobs/*.yaml")), ids=lambda job: job.stem)
def test_shipped_jobs_that_compare_models_or_give_a_papers_table_stop_no_trial(job):
    spec = load_spec(job)
    compares = len(spec.model) > 1 or job.stem.startswith(("li-", "zhao-"))
    first_stages = [config for config in spec.trials() if not config.first_stage]
    assert spec.early_stopping == "none" or not compares or len(first_stages) == 1


def test_a_stop_stands_when_weak_trials_are_added_and_ends_with_its_rivals():
    curves = {"None/0": [5] * 5, "0.1/0": [4] * 2, "0.2/0": [0] * 2, "0.3/0": [0] * 2}
    assert resumed(curves, ["0.1/0"], gamma=[0.1, 0.2, 0.3]).status["0.1/0"] is Status.STOPPED
    assert resumed(curves, [], gamma=[0.1, 0.2, 0.3]).status["0.1/0"] is Status.WAITING
    assert resumed(curves, ["0.1/0"], loss="tce").status["0.1/0"] is Status.WAITING
    assert resumed(curves, ["0.1/0"], early_stopping="none").status["0.1/0"] is Status.WAITING


def test_scst_waits_for_its_first_stage_and_shares_its_fate():
    curves = {"None/0": [5] * 5, "0.1/0": [1] * 2, "None/0/beam": [9] * 3, "0.2/0": [6] * 2}
    schedule = resumed(curves, gamma=[0.1, 0.2], scst="beam")
    assert (schedule.having(Status.STOPPED), schedule.having(Status.SKIPPED)) == (["0.1/0"], ["0.1/0/beam"])
    assert [task.key for (task,) in iter(schedule.start_next, [])] == ["0.2/0", "None/0/beam"]
    schedule.fail("0.2/0", "a fault")
    assert schedule.errors["0.2/0/beam"] == "its first stage failed."


def test_neither_scst_nor_consensus_sets_the_bar():
    curves = {"None/0": [1] * 5, "0.1/0": [2], "None/0/beam": [9], "None/None/consensus": [9]}
    schedule = resumed(curves, model=["lstm", "consensus"], scst=["none", "beam"], grace_epochs=1)
    assert schedule.status["0.1/0"] is Status.WAITING


def test_a_trial_that_loses_its_process_starts_again_until_it_dies_thrice_in_one_epoch():
    schedule = resumed({}, loss="pce")
    for epochs in (0, 0, 1, 1, 2, 2, 2):
        key = schedule.start_next()[0].key
        schedule.report(TrialRecord(key, history([1.0] * epochs)))
        schedule.lose(key)
    assert not schedule.start_next() and "died 3 times" in schedule.errors[key]


def test_the_named_control_starts_first_and_is_not_stopped_while_a_trial_is_tested_against_it():
    curves, named = (
        {"None/0": [3, 3], "0.1/0": [1, 1], "0.2/0": [2, 2]},
        {"gamma": [0.2, 0.1], "control": {"gamma": 0.1}},
    )
    assert resumed({}, **named).ready()[0].key == "0.1/0"
    assert resumed(curves, gamma=[0.2, 0.1]).status["0.1/0"] is Status.STOPPED
    assert resumed(curves, **named).status["0.1/0"] is Status.WAITING


def test_two_trials_may_be_each_others_control():
    """The one without a plug-in is the other's ablation."""
    schedule = resumed({}, loss="pce", model="nic", plugin=["none", "v"], control={"plugin": "v"})
    assert [task.key for task in schedule.ready()] == ["None/0/nic/v", "None/0/nic"]
