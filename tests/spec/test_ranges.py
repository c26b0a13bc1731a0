import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsic.errors import InputError
from rsic.spec.loading import load_spec
from rsic.spec.ranges import Range
from rsic.spec.yaml_text import parse_overrides

BASE = {"name": "a", "dataset": "d", "loss": ["pce", "tce"]}


def test_a_sampled_configuration_runs_the_grid_of_the_lists():
    ranged = {"gamma": {"uniform": [0, 0.5]}, "learning_rate": {"Log-Uniform": [1e-5, 1e-2]}, "seed": [0, 1]}
    spec = load_spec(BASE | ranged)
    assert spec.ranges == {"gamma": Range("uniform", 0, 0.5), "learning_rate": Range("loguniform", 1e-5, 1e-2)}
    plain = load_spec(BASE | {"gamma": 0.2, "learning_rate": 1e-3, "seed": [0, 1]})
    assert spec.at({"gamma": 0.2, "learning_rate": 1e-3}).trials() == plain.trials()


def test_a_range_survives_being_stored_and_overridden():
    given = {"loss": "mine.py:focal", "loss_args": {"focus": {"integers": [1, 4]}, "alpha": [1, 2]}}
    spec = load_spec(BASE | given, parse_overrides(["learning_rate={loguniform: [1e-5, 1e-2]}", "budget.trials=9"]))
    assert list(spec.ranges) == ["learning_rate", "loss_args.focus"] and spec.budget.trials == 9
    assert load_spec(spec.model_dump()).ranges == load_spec(spec, {"epochs": 3}).ranges == spec.ranges
    assert list(load_spec(spec, {"learning_rate": 0.1}).ranges) == ["loss_args.focus"]
    sampled = spec.at({"learning_rate": 0.001, "loss_args.focus": 3}).trials()
    assert [trial.loss_args for trial in sampled] == [{"focus": 3, "alpha": 1}, {"focus": 3, "alpha": 2}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": {"unifrom": [0, 0.5]}}, 'gamma: .* Did you mean "uniform"'),
        ({"gamma": {}}, r"Write \{uniform: \[LOW, HIGH\]\}"),
        ({"gamma": {"uniform": [0.5, 0.1]}}, "from a lower number"),
        ({"gamma": {"uniform": [0, 1]}}, "less than 1"),
        ({"gamma": {"uniform": 0.5}}, "needs two numbers"),
        ({"gamma": {"uniform": [0, float("inf")]}}, "finite"),
        ({"learning_rate": {"loguniform": [-5, -2]}}, "not their exponents"),
        ({"batch_size": {"uniform": [8, 64]}}, r"Write \{integers"),
        ({"batch_size": {"integers": [8, 64.5]}}, "two integers"),
        ({"seed": {"integers": [0, 9]}}, "Only these accept a range: gamma"),
        ({"model": "transformer", "hidden_size": {"integers": [8, 64]}}, "heads must divide it"),
        ({"budget": {"trials": 5}}, "a budget limits a search"),
        ({"gamma": {"uniform": [0, 0.5]}, "budget": 20}, r"write \{trials: 20\}"),
        ({"gamma": {"uniform": [0, 0.5]}, "budget": {"hours": 2}}, "The keys are budget.trials, budget.minutes"),
        ({"num_samples": 20}, 'Did you mean "budget"'),
    ],
    ids=str,
)
def test_a_wrong_range_or_budget_says_what_to_write(settings, message):
    with pytest.raises(InputError, match=message):
        load_spec(BASE | settings)


@given(st.sampled_from(["uniform", "loguniform"]), st.floats(1e-9, 1e3), st.floats(1e-6, 1e3), st.floats(0, 1))
def test_rounding_stays_in_the_range_and_moves_little(kind, low, span, share):
    value = low + share * span
    rounded = Range(kind, low, low + span).rounded(value)
    assert low <= rounded <= low + span
    assert abs(rounded - value) <= 0.0051 * (min(value, span) if kind == "loguniform" else span)
