"""Which trials the schedule fuses."""

import pytest

from rsic.jobs import Slots
from rsic.pipeline.ray_tune import _request
from rsic.pipeline.resources import Capacity, Node, Request
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.sweep.schedule import Schedule
from rsic.sweep.stages import Sweep
from rsic.training.records import Task, TrialRecord
from tests.helpers import tiny_spec

GPU, TWO_CORES = Slots(1, has_gpus=True), Slots(2)


def schedule_of(gammas, **settings):
    spec = {"name": "a", "dataset": "d", "loss": "tce", "gamma": [n / 100 for n in range(1, gammas + 1)]}
    spec = load_spec(spec | {"preset": "small", "early_stopping": "none"} | settings)
    tasks = [Task(str(n), config, Component(config.model), None, {}, "") for n, config in enumerate(spec.trials())]
    return Schedule(spec, tasks, {task.key: TrialRecord(task.key) for task in tasks})


def started(schedule, slots):
    return [[task.key for task in group] for group in iter(lambda: schedule.start_next(slots), [])]


@pytest.mark.parametrize(
    ("gammas", "slots", "settings", "sizes"),
    [
        (8, TWO_CORES, {}, [4, 4]),
        (20, TWO_CORES, {}, [5] * 4),
        (8, Slots(8), {}, [1] * 8),
        (4, TWO_CORES, {"preset": "paper"}, [1] * 4),
        (20, GPU, {"preset": "paper"}, [20]),
        (40, GPU, {}, [20, 20]),
        (4, GPU, {"cpus_per_trial": 1}, [1] * 4),
        (7, Slots(8), {"preset": "paper", "cpus_per_trial": 1, "trials_per_group": 3}, [3, 2, 2]),
        (2, GPU, {"model": "soft"}, [1, 1]),
        (2, GPU, {"learning_rate": [1, 2], "optimizer": ["adam", "sgd"], "epochs": [1, 2]}, [16]),
        *[(2, GPU, {key: [1, 2]}, [2, 2]) for key in ("seed", "batch_size", "hidden_size", "max_words", "views")],
        (2, GPU, {"backbone": ["resnet18", "resnet50"]}, [2, 2]),
    ],
)
def test_group_sizes(gammas, slots, settings, sizes):
    schedule = schedule_of(gammas, **settings)
    assert schedule.group_sizes(slots) == sizes == list(map(len, started(schedule, slots)))


def test_only_trials_at_one_epoch_are_fused():
    schedule = schedule_of(4)
    schedule.report(*(TrialRecord(key, [{"val_cider": 1}]) for key in "13"))
    assert started(schedule, GPU) == [["0", "2"], ["1", "3"]]


def test_trials_whose_process_died_twice_train_alone_so_that_only_the_culprit_fails():
    schedule = schedule_of(2)
    for _ in range(2):
        assert started(schedule, GPU) == [["0", "1"]] and all(map(schedule.lose, "01"))
    assert started(schedule, GPU) == [["0"], ["1"]]


@pytest.mark.parametrize(
    ("settings", "gpus"),
    [({}, 1), ({"seed": [0, 1, 2]}, 0.25), ({"trials_per_group": 1}, 0.25), ({"gpus_per_trial": 0.25}, 0.25)],
)
def test_fused_groups_get_a_gpu_each_if_there_are_enough(twenty_scenes, tmp_path, settings, gpus):
    spec = load_spec(tiny_spec(twenty_scenes, loss=["pce", "nce", "pnce", "tce"], **settings))
    sweep = Sweep(make_plan(spec, open_store(tmp_path), Progress(), dry_run=True))
    assert _request([sweep], Capacity(Request(1, 0.25), [Node(8, 2)], may_grow=False)) == Request(1, gpus)
