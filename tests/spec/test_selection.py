"""`include`, `exclude` and `control`, and the arguments of a user's own functions."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsic.errors import InputError
from rsic.spec.arguments import with_arguments_assigned
from rsic.spec.expansion import Labels
from rsic.spec.loading import load_spec
from rsic.spec.selection import controls_of
from rsic.spec.yaml_text import parse_overrides
from tests.helpers import OWN, write_spec

NOISY, SCALED, PLAIN, ANY = (f"{OWN}:{name}" for name in ("noisy", "scaled", "useless", "open_minded"))


def spec_of(**settings):
    return with_arguments_assigned(load_spec({"name": "a", "dataset": "d"} | settings))


def labels_of(spec):
    configs = [trial.as_dict() for trial in spec.trials()]
    return [label.replace("resnet", "r") for label in map(Labels(configs), configs)]


def pairs_of(**settings):
    labels = labels_of(spec := spec_of(**settings))
    return {
        labels[one]: other is not None and labels[other]
        for one, other in controls_of(spec.trials(), spec.control).items()
    }


def test_an_included_trial_takes_the_rest_from_the_spec_and_leaves_the_grid_as_it_was():
    grid = {"loss": ["pce", "tce"], "seed": [0, 1], "epochs": 7}
    spec = spec_of(**grid, include=[{"Loss": "TCE", "gamma": 0.3, "backbone": "resnet50"}, {"loss": "pce"}])
    assert spec.trials()[:4] == spec_of(**grid).trials()
    assert labels_of(spec)[4:] == ["r50 tce gamma=0.3 seed=0", "r50 tce gamma=0.3 seed=1"]
    assert {trial.epochs for trial in spec.trials()} == {7} and load_spec(spec.model_dump()).trials() == spec.trials()


def test_an_entry_adds_only_trials_that_use_it_with_their_first_stages_and_exclude_spares_them():
    spec = spec_of(loss=["pce", "tce"], include=[{"gamma": 0.3, "scst": "sample"}], exclude=[{"loss": "tce"}])
    assert labels_of(spec) == ["r18 pce", "r18 tce gamma=0.3", "r18 tce gamma=0.3 scst=sample"]


def test_an_included_model_counts_for_shared_settings_and_weights():
    spec = spec_of(ridge=3, weights="random", include=[{"model": "consensus", "backbone": "vgg16"}])
    assert spec.trials()[1].ridge == 3 and spec.weights == {"resnet18": "random", "vgg16": "random"}
    assert spec_of(model="nic").beam_width == 4 and spec_of(model="nic", include=[{"model": "lstm"}]).beam_width == 1


def test_a_search_leaves_an_included_value_fixed():
    spec = spec_of(loss="tce", gamma={"uniform": [0, 0.5]}, include=[{"gamma": 0.1}])
    assert [trial.gamma for trial in spec.at({"gamma": 0.4}).trials()] == [0.4, 0.1]


def test_each_function_gets_only_the_arguments_that_it_takes():
    spec = spec_of(loss=["pce", NOISY, SCALED, PLAIN, ANY], loss_args={"share": [1, 2], "factor": 3})
    both = [{"share": 1, "factor": 3}, {"share": 2, "factor": 3}]
    assert [trial.loss_args for trial in spec.trials()] == [{}, {"share": 1}, {"share": 2}, {"factor": 3}, {}, *both]
    models = spec_of(model=[f"{OWN}:Gru", f"{OWN}:NanAfterTraining"], model_args={"dropout": [0.1, 0.2]})
    assert [trial.model_args for trial in models.trials()] == [{"dropout": 0.1}, {"dropout": 0.2}, {}]


@pytest.mark.parametrize("entry", [{"loss_args": {"share": 2}}, {"loss_args.share": [2, 7]}])
def test_exclude_matches_an_argument(entry):
    spec = spec_of(loss=[NOISY, PLAIN], loss_args={"share": [1, 2]}, exclude=[entry])
    assert [(trial.loss, trial.loss_args) for trial in spec.trials()] == [(NOISY, {"share": 1}), (PLAIN, {})]


def test_a_function_may_be_named_as_its_label_shows_it():
    settings = {"loss": ["pce", PLAIN, SCALED], "exclude": [{"loss": "Scaled"}], "control": {"loss": "useless"}}
    assert pairs_of(**settings) == {"r18 pce": "r18 useless"}


def test_own_code_and_predictions_are_found_beside_the_spec(tmp_path):
    shutil.copy(OWN, tmp_path / "mine.py")
    (tmp_path / "1.10").touch()
    named = {"include": [{"loss": "mine.py:scaled"}], "control": {"loss": "mine.py:scaled"}, "outside": {"GPT": "1.10"}}
    spec = load_spec(write_spec(tmp_path, {"dataset": "d", **named}))
    assert controls_of(spec.trials(), spec.control) == {0: 1} and spec.outside == {"GPT": [f"{tmp_path}/1.10"]}
    assert spec.trials()[1].loss == f"{tmp_path}/mine.py:scaled"


def test_set_changes_one_setting_of_the_control():
    given = {"name": "a", "dataset": "d", "loss": "tce", "gamma": [0.1, 0.2], "control": {"loss": "tce", "gamma": 0.1}}
    assert load_spec(given, parse_overrides(["control.gamma=0.2"])).control == {"loss": ["tce"], "gamma": [0.2]}
    assert load_spec(given, parse_overrides(["control=default"])).control is None


def test_each_configuration_meets_the_control_that_is_most_like_it():
    grid = {"loss": ["pce", "tce"], "backbone": ["resnet18", "resnet50"]}
    assert pairs_of(**grid) == {"r18 tce gamma=0.1": "r18 pce", "r50 tce gamma=0.1": "r50 pce"}
    assert pairs_of(**grid, control={"loss": "tce"}) == {"r18 pce": "r18 tce gamma=0.1", "r50 pce": "r50 tce gamma=0.1"}
    by_backbone = {"r50 pce": "r18 pce", "r50 tce gamma=0.1": "r18 tce gamma=0.1"}
    assert pairs_of(**grid, control={"backbone": "resnet18"}) == by_backbone
    models = pairs_of(model=["lstm", "soft", "consensus"], backbone=grid["backbone"], control={"model": "lstm"})
    assert models["soft r50 pce"] == models["consensus r50"] == "lstm r50 pce"
    assert pairs_of(loss="tce", gamma=[0, 0.2], control={"loss": "pce"}) == {"r18 tce gamma=0.2": "r18 tce gamma=0.0"}
    assert pairs_of(loss=["pce", "tce"], control={"loss": ["pce", "tce"], "gamma": 0}) == {
        "r18 tce gamma=0.1": "r18 pce"
    }


def test_a_configuration_between_two_controls_gets_none_and_a_note():
    settings = {"backbone": ["resnet18", "resnet50"], "loss": ["pce", "tce"], "control": {"loss": "tce"}}
    settings["include"] = [{"backbone": "vgg16", "loss": "pce"}]
    assert pairs_of(**settings)["vgg16 pce"] is False and "equally near" in spec_of(**settings).unused()[0]


@given(st.permutations(spec_of(loss=["pce", "tce", "nce"], dropout=[0, 0.1], model=["lstm", "nic"]).trials()))
def test_naming_pce_as_the_control_pairs_as_the_default_does_in_any_order(trials):
    assert controls_of(trials, {"loss": ["pce"]}) == controls_of(trials, None)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"include": [{"gama": 0.3}]}, 'has the key "gama".*Did you mean "gamma"'),
        ({"include": [{"beam_width": 3}]}, "not a setting of a trial"),
        ({"include": [{"gamma": 0.3}]}, r"entry 1 of include: no trial uses all of \{gamma: 0.3\}"),
        ({"include": [{"model": "consensus", "optimizer": "adam"}]}, "no trial uses all of"),
        ({"include": [{}, {"loss": "tce"}]}, "should name settings of a trial"),
        ({"include": [{"loss": "tce", "gamma": 3}]}, "include.gamma: 3 should be less than 1"),
        ({"include": [{"loss": "tce", "gamma": {"uniform": [0, 0.3]}}]}, "has a range for gamma"),
        ({"include": [{"model": "soft", "features": "pooled"}]}, "entry 1 of include: features: pooled cannot"),
        ({"include": [{"seed": list(range(200)), "epochs": list(range(1, 99))}]}, "more than 10,000 trials"),
        ({"control": "tce"}, "control: 'tce' should name settings of a trial"),
        ({"control": {"loss": "tce"}}, r"control: no trial has \{loss: tce\}. Add it to include"),
        ({"control": {"seed": 0}}, "neither seed"),
        ({"loss": ["pce", "tce"], "gamma": [0.1, 0.2], "control": {"loss": "tce"}}, "several configurations have"),
        ({"exclude": [{"loss_args": 2}]}, "should name the arguments"),
        ({"loss": [NOISY, SCALED], "loss_args": {"shar": 1}}, 'takes no argument "shar".*share, factor.*"share"'),
        ({"loss": PLAIN, "loss_args": {"targets": 1}}, 'takes no argument "targets"'),
        ({"loss": NOISY, "loss_args": {"share": 1}, "include": [{"loss": PLAIN, "loss_args.share": 2}]}, "no trial"),
        ({"outside": "theirs.json"}, "should give each system a name"),
        ({"outside": {"a": "a.json"}, "dataset": ["x", "y"]}, "outside cannot serve several datasets"),
    ],
)
def test_a_mistake_is_named(settings, said):
    with pytest.raises(InputError, match=said):
        spec_of(**settings)
