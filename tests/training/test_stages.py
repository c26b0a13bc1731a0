"""The stages before and after the main training: fine-tuning the backbone, and SCST."""

import shutil

import numpy as np
import pytest

import rsic
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.training.fine_tuning import random_view, word_shares
from rsic.training.jobs import Training
from rsic.training.loop import TeacherForcing
from tests.helpers import CPU, OWN, edit_images, tiny_model_spec, tiny_spec, write_json


def plan_of(spec, store):
    return make_plan(load_spec(spec), open_store(store), Progress())


@pytest.fixture(scope="module")
def first_stage(scenes, tmp_path_factory):
    return rsic.train(tiny_spec(scenes), store := tmp_path_factory.mktemp("first_stage")), store


@pytest.fixture
def first(first_stage, tmp_path):
    """The first stage's trial, with a copy of its store in `tmp_path`."""
    trial, store = first_stage
    shutil.copytree(store, tmp_path, dirs_exist_ok=True)
    return trial


@pytest.mark.parametrize("form", ["beam", "sample"])
def test_scst_goes_on_from_the_stored_first_stage_and_raises_its_score(scenes, first, tmp_path, form):
    stored = (tmp_path / "trials" / first["id"] / "trial.json").stat().st_mtime_ns
    second = rsic.train(tiny_spec(scenes, scst=form, scst_epochs=4, scst_learning_rate=5e-3), tmp_path)
    assert (first["stage"], second["stage"], second["first_stage"]) == ("xe", "scst", first["id"])
    assert (tmp_path / "trials" / first["id"] / "trial.json").stat().st_mtime_ns == stored
    assert second["val"]["cider"] > first["val"]["cider"]


def test_the_first_stages_model_is_kept_if_scst_lowers_validation(scenes, first, tmp_path):
    second = rsic.train(tiny_spec(scenes, scst="sample", scst_epochs=2, scst_learning_rate=3), tmp_path)
    assert max(epoch["val_cider"] for epoch in second["history"]) < first["val"]["cider"]
    assert (second["best_epoch"], second["predictions"], second["val"]) == (0, first["predictions"], first["val"])


@pytest.mark.usefixtures("first")
def test_it_is_kept_too_where_only_the_runs_own_decoding_falls(scenes, tmp_path):
    spec = tiny_spec(scenes, scst="sample", scst_epochs=4, scst_learning_rate=5e-3)
    second = rsic.train(spec, tmp_path)
    assert second["best_epoch"] > 0
    for path in (tmp_path / "trials" / second["id"]).glob("captions-*.json"):
        write_json(path, {"format": 1, "captions": ["water"] * 15})
    first, second = rsic.run(spec, tmp_path)["trials"]
    assert (second["stage"], second["best_epoch"], second["test"]) == ("scst", 0, first["test"])
    first, second = rsic.evaluate("tiny", tmp_path, {"beam_width": 2})["trials"]
    assert (second["best_epoch"], second["test"]) == (0, first["test"])


def test_empty_captions_get_a_note(twenty_scenes, tmp_path, caplog):
    trial = rsic.train(tiny_spec(twenty_scenes, epochs=1, learning_rate=1e-6, beam_width=200), tmp_path)
    assert trial["captions"]["val"]["empty"] and "1 trial wrote empty captions" in caplog.text


@pytest.mark.parametrize(
    "settings", [{"model": "hard"}, {"model": "retrieval", "scst": "sample", "scst_epochs": 2}], ids=str
)
def test_a_trial_that_is_opened_again_for_each_epoch_equals_an_unbroken_one(own_scenes, tmp_path, settings):
    whole = rsic.train(spec := tiny_model_spec(own_scenes, **settings), tmp_path)
    plan = plan_of(spec, tmp_path)
    for name in plan.store.names(folder := f"trials/{whole['id']}"):
        plan.store.delete(f"{folder}/{name}")
    for _ in range(2):
        record = Training(plan.training_data, plan.tasks[-1]).step(CPU)
    assert [epoch["loss"] for epoch in record.history] == [epoch["loss"] for epoch in whole["history"]]


@pytest.mark.parametrize("form", ["beam", "sample"])
def test_scst_that_turns_nan_names_its_epoch(own_scenes, tmp_path, form):
    with pytest.raises(rsic.RsicError, match=r"the loss is nan in SCST epoch 1\. Lower scst_learning_rate"):
        rsic.train(tiny_spec(own_scenes, model=f"{OWN}:NanAfterTraining", scst=form, scst_batch_size=4), tmp_path)


def test_the_learning_rate_warms_up_linearly_and_then_stays_constant():
    (config,) = load_spec(
        {"name": "a", "dataset": "d", "warmup_epochs": 2, "learning_rate": 4, "batch_size": 5}
    ).trials()
    stage = TeacherForcing(config, range(9), None)
    assert [stage.learning_rate(epoch, batch) for epoch in (1, 2, 3) for batch in (1, 2)] == [1, 2, 3, 4, 4, 4]


def test_fine_tuning_learns_and_is_shared_by_a_sweeps_trials(scenes, tmp_path):
    plan = plan_of(
        tiny_spec(scenes, adapt_epochs=[0, 3], adapt_learning_rate=0.01, loss=["pce", "tce"], seed=[0, 1]), tmp_path
    )
    (fine_tuning,) = plan.fine_tunings.values()
    assert (len(plan.tasks), len({task.features["pooled"] for task in plan.tasks})) == (8, 2)
    for _ in range(3):
        assert fine_tuning.missing()
        history = fine_tuning.step(CPU)
    assert history[0]["loss"] > history[1]["loss"] > history[2]["loss"]
    assert plan.store.read(fine_tuning.backbone.weights_file) != plan.store.read(fine_tuning.original.weights_file)
    assert not list(tmp_path.glob("backbones/*state*"))


@pytest.mark.parametrize(("image", "changes"), [(0, True), (8, False), (9, False)], ids=["train", "val", "test"])
def test_the_fine_tuning_key_holds_the_training_split_alone(own_scenes, tmp_path, image, changes):
    def key():
        return plan_of(tiny_spec(own_scenes, adapt_epochs=1), tmp_path).tasks[0].features["pooled"]

    before = key()
    edit_images(own_scenes, lambda images: images[image]["sentences"].pop())
    assert (key() != before) == changes


def test_fine_tuning_sees_all_eight_views_and_each_words_share():
    random, square = np.random.default_rng(0), np.arange(4).reshape(2, 2, 1)
    views = {tuple(random_view(square, random).ravel()) for _ in range(99)}
    assert len(views) == 8 and all(view[0] + view[3] == 3 for view in views)  # opposite corners stay opposite
    assert word_shares([[("a", "a", "b"), ("a",)], [("c", "a")]]).tolist() == [[1, 0.5, 0], [1, 0, 1]]
