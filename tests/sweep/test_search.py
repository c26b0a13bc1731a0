import math
import statistics

import pytest

import rsic
from rsic.errors import InputError
from rsic.jobs import Outcome, Slots
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.spec.ranges import Range
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.sweep.search import RANDOM_POINTS, importances_of, next_point
from rsic.sweep.stages import Clock, Sweep
from rsic.training.records import TrialRecord
from tests.helpers import finished_run, read_json, tiny_model_spec, tiny_spec

GAMMAS = {"loss": ["pce", "tce"], "gamma": {"uniform": [0, 0.5]}}


def state_of(scenes, store, **settings):
    return Sweep(make_plan(load_spec(tiny_spec(scenes, **settings)), open_store(store), Progress()))


def test_optuna_closes_in_on_the_best_value():
    ranges, outcomes = {"learning_rate": Range("loguniform", 1e-6, 1)}, []
    for seed in range(40):
        point = next_point(ranges, outcomes, seed)
        outcomes.append((point, -abs(math.log10(point["learning_rate"]) + 4)))
    blind = [abs(math.log10(next_point(ranges, [], seed)["learning_rate"]) + 4) for seed in range(10, 40)]
    assert statistics.fmean(-score for _, score in outcomes[10:]) < statistics.fmean(blind) / 1.5
    assert next_point(ranges, outcomes[:RANDOM_POINTS], RANDOM_POINTS) == outcomes[RANDOM_POINTS][0]


def test_the_budget_counts_trials_and_draws_share_their_control(own_scenes, tmp_path):
    state = state_of(own_scenes, tmp_path, **GAMMAS, seed=[0, 1], budget={"trials": 9})
    while state.search.is_open():
        state.search.add([{"gamma": 0.1 * (len(state.search.points) + 1)}])
    assert (len(state.search.points), len(state.schedule.tasks)) == (3, 2 + 3 * 2)
    with pytest.raises(InputError, match="make 4 trials for each"):
        state_of(own_scenes, tmp_path, **GAMMAS, seed=[0, 1], budget={"trials": 3})


def test_time_ends_a_search_and_a_small_range_runs_out(own_scenes, tmp_path):
    timed = state_of(own_scenes, tmp_path, **GAMMAS, budget={"minutes": 1e-9})
    timed.search.add([{"gamma": 0.1}])
    assert timed.search.is_open()
    with timed.clock.timing("trials"):
        assert not timed.search.is_open()
    small = state_of(own_scenes, tmp_path, batch_size={"integers": [1, 2]}, budget={"minutes": 60})
    while small.search.is_open():
        small.search.add([{"batch_size": 1 + len(small.search.points) % 2}])
    assert len(small.schedule.tasks) == 2 and len(small.search.points) < 30


def test_optuna_hears_of_a_draw_when_its_first_seeds_have_ended(own_scenes, tmp_path):
    state = state_of(own_scenes, tmp_path, **GAMMAS, seed=[0, 1], epochs=1)
    state.search.add([{"gamma": 0.1}, {"gamma": 0.2}])
    for score in (1.0, 3.0):
        assert state.search.outcomes() == []
        state.schedule.report(TrialRecord(state.schedule.start_next(Slots(9))[0].key, [{"val_cider": score}]))
    assert state.search.outcomes() == [({"gamma": 0.1}, 2.0)]


def test_a_search_keeps_its_draws_and_a_larger_budget_adds_to_them(own_scenes, tmp_path):
    spec = tiny_model_spec(own_scenes, "consensus")
    rsic.train(spec, tmp_path)  # for the features
    spec |= {"ridge": {"loguniform": [0.01, 100]}, "kernel_scale": {"uniform": [0.5, 4]}, "budget": {"trials": 3}}
    first = rsic.run(spec, tmp_path)
    assert first["status"] == "complete" and len(first["trials"]) == 3
    assert {trial["config"]["ridge"] for trial in first["trials"]} == {draw["ridge"] for draw in first["draws"]}
    assert rsic.run(spec, tmp_path) == first
    more = rsic.run(spec, tmp_path, {"budget.trials": 5})
    assert more["draws"][:3] == first["draws"] and len(more["trials"]) == 5
    assert not (tmp_path / "runs/tiny/history").exists()
    assert all(
        "kernel_scale=" in row["label"] and "ridge=" in row["label"]
        for row in read_json(tmp_path / "runs/tiny/status.json")["trials"]
    )
    assert len(rsic.evaluate("tiny", tmp_path)["trials"]) == 5


def finish(state, key, cider, epochs=3):
    state.schedule.report(TrialRecord(key, [{"val_cider": cider, "seconds": 2.0}] * epochs))


def test_a_search_follows_the_mean_of_the_seeds_that_have_finished(own_scenes, tmp_path):
    state = state_of(own_scenes, tmp_path, **GAMMAS | {"loss": "tce"}, seed=[0, 1, 2], early_stopping="none")
    state.search.add([{"gamma": 0.1}])
    lucky, second, third = state.schedule.tasks
    finish(state, lucky, 3.0)
    finish(state, third, 0.1, epochs=1)
    assert state.search.outcomes() == [({"gamma": 0.1}, 3.0)]
    finish(state, second, 1.0)
    assert state.search.outcomes() == [({"gamma": 0.1}, 2.0)]


def test_the_setting_that_decides_the_score_is_the_most_important():
    ranges = {"gamma": Range("uniform", 0, 0.5), "rate": Range("loguniform", 1e-4, 1e-2), "n": Range("integers", 1, 99)}
    for decisive, score in (("rate", lambda p: -abs(math.log10(p["rate"]) + 2.7)), ("gamma", lambda p: p["gamma"])):
        outcomes = []
        for seed in range(20):
            outcomes.append((point := next_point(ranges, outcomes, seed), score(point)))
        shares = importances_of(ranges, outcomes)
        assert next(iter(shares)) == decisive and sum(shares.values()) == pytest.approx(1)


def test_a_search_states_what_mattered_once_it_has_enough_samples(own_scenes, tmp_path):
    spec = tiny_model_spec(
        own_scenes, "consensus", ridge={"loguniform": [0.01, 1e4]}, kernel_scale={"uniform": [0.1, 30]}
    )
    assert "importances" not in finished_run(spec | {"budget": {"trials": 3}}, tmp_path)
    assert "It takes 10 samples" in rsic.report("tiny", tmp_path, "md")
    first, second = finished_run(spec | {"budget": {"trials": 10}}, tmp_path)["importances"].items()
    assert first[1] >= second[1] and "Which settings mattered" in rsic.report("tiny", tmp_path)
    assert f"in this order: {first[0]} {first[1]:.0%}, " in rsic.report("tiny", tmp_path)


@pytest.mark.parametrize(
    ("budget", "share", "seconds_left"),
    [({"trials": 4}, 4 / 12, 80), ({"minutes": 10}, 40 / 600, 560), ({"trials": 4, "minutes": 1}, 40 / 60, 20)],
)
def test_progress_counts_against_the_budget(own_scenes, tmp_path, budget, share, seconds_left):
    state = state_of(own_scenes, tmp_path, **GAMMAS | {"loss": "tce"}, budget=budget, early_stopping="none")
    state.search.add([{"gamma": 0.1}, {"gamma": 0.2}])
    assert state.status()["progress"]["share"] == 0
    first, second = state.schedule.tasks
    for done, (key, epochs) in enumerate([(first, 1), (first, 2), (first, 3), (second, 1)], 1):
        state.clock = Clock({"trials": 10.0 * done})
        state.report({key: Outcome(TrialRecord(key, [{"val_cider": 1.0, "seconds": 2.0}] * epochs))})
    assert state.status()["progress"] == pytest.approx({"share": share, "seconds_left": seconds_left})
