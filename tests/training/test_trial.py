from dataclasses import replace

import pytest
import torch

import rsic
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import Folder, StoreError, open_store
from rsic.sweep.planning import make_plan
from rsic.training.loop import Trainer
from rsic.training.records import TrialRecord
from rsic.vision.features import open_features
from tests.helpers import CPU, OWN, edit_images, read_json, tiny_spec
from tests.zoo import END, stepped

MODELS = [{}, {"model": f"{OWN}:Gru", "model_args": {"dropout": 0.3}}]


def outcome(trial):
    return [(epoch["loss"], epoch["val_cider"]) for epoch in trial["history"]], trial["predictions"], trial["test"]


@pytest.mark.parametrize("loss", ["nce", "tce"])
def test_the_validation_loss_is_cross_entropy_whatever_the_loss(own_scenes, tmp_path, loss):
    plan = make_plan(load_spec(spec := tiny_spec(own_scenes, loss=loss, epochs=1)), open_store(tmp_path), Progress())
    stored = rsic.train(spec, tmp_path)["history"][0]["val_loss"]
    captioning = plan.training_data.captioning(task := plan.tasks[0], TrialRecord.read(plan.store, task.key))
    model = captioning.best_trial(CPU).model
    features, val = torch.tensor(open_features(plan.store, task.features["pooled"])[:]), plan.splits["val"]
    losses = []
    for row, captions in zip(val.rows, val.captions, strict=True):
        for targets in ([*plan.splits["train"].vocabulary(1).encode(words), END] for words in captions):
            logits = stepped(model, features, row, targets)
            losses.append(-logits.log_softmax(dim=1)[range(len(targets)), targets].sum().item())
    assert stored == pytest.approx(sum(losses) / len(losses), rel=1e-5)


def test_the_seed_alone_sets_the_captions(twenty_scenes, tmp_path):
    first = rsic.train(spec := tiny_spec(twenty_scenes), tmp_path / "a")
    torch.rand(5)
    assert outcome(rsic.train(spec, tmp_path / "b")) == outcome(first)
    assert outcome(rsic.train(spec | {"seed": 1}, tmp_path / "b"))[0] != outcome(first)[0]


@pytest.mark.parametrize("model", MODELS, ids=["lstm", "own model with dropout"])
@pytest.mark.parametrize("broken_file", ["state-2.safetensors", "trial.json"])
def test_a_trial_cut_short_while_storing_resumes_to_the_same_result(
    twenty_scenes, tmp_path, monkeypatch, model, broken_file
):
    spec, upload = tiny_spec(twenty_scenes, **model), Folder.upload

    def fill_the_disk_in_epoch_two(store, name, source):
        if name.endswith(broken_file) and list(store.root.glob("trials/*/trial.json")):
            raise StoreError("the disk is full")
        upload(store, name, source)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(Folder, "upload", fill_the_disk_in_epoch_two)
        rsic.train(spec, tmp_path / "broken")
    (stored,) = (read_json(path)["history"] for path in tmp_path.glob("broken/trials/*/trial.json"))
    resumed = rsic.train(spec, tmp_path / "broken")
    assert resumed["history"][:1] == stored
    assert outcome(resumed) == outcome(rsic.train(spec, tmp_path / "whole"))


def test_the_scored_model_is_the_best_epochs_and_not_the_last(scenes, tmp_path, monkeypatch):
    train_epoch = Trainer.train_epoch

    def ruin_the_last(trainer, epoch):
        measures = train_epoch(trainer, epoch)
        if epoch == 8:
            trainer.model.output.weight.data.zero_()
        return measures

    monkeypatch.setattr(Trainer, "train_epoch", ruin_the_last)
    trial = rsic.train(tiny_spec(scenes, epochs=8), tmp_path)
    curve = [epoch["val_cider"] for epoch in trial["history"]]
    assert curve[-1] < max(curve), "this test needs a trial that peaks early"
    assert trial["val"]["cider"] == pytest.approx(curve[trial["best_epoch"] - 1]) == max(curve)
    kept = sorted(path.name for path in tmp_path.glob("trials/*/*.safetensors"))
    assert kept == [f"best-{trial['best_epoch']}.safetensors", "state-8.safetensors"]


def test_captioning_other_images_needs_no_training_features(twenty_scenes, tmp_path):
    rsic.train(spec := tiny_spec(twenty_scenes, epochs=1), tmp_path)
    plan = make_plan(load_spec(spec), open_store(tmp_path), Progress())
    job = plan.training_data.captioning(task := plan.tasks[0], TrialRecord.read(plan.store, task.key))
    trial = replace(job, task=replace(task, features={"pooled": "deleted"})).best_trial(CPU)
    assert trial.caption(job.inputs(job.rows["val"]), job.decoding) == job.stored()["val"]


def test_the_vocabulary_comes_from_the_training_split_alone(own_scenes, tmp_path):
    def add_words(images):
        for image in images:
            image["sentences"].append({"tokens": [f"only-{image['split']}"]})

    edit_images(own_scenes, add_words)
    trial = rsic.train(tiny_spec(own_scenes, epochs=1), tmp_path / "store")
    words = read_json(tmp_path / "store/trials" / trial["id"] / "trial.json")["vocabulary"]
    assert [word for word in words if word.startswith("only-")] == ["only-train"]


def test_a_loss_that_is_not_finite_fails_and_stores_no_epoch(own_scenes, tmp_path):
    spec, store = tiny_spec(own_scenes, loss=f"{OWN}:unsound", loss_args={"fault": "nan"}), tmp_path / "store"
    with pytest.raises(rsic.RsicError, match="the loss is nan in epoch 1"):
        rsic.train(spec, store)
    (task,) = make_plan(load_spec(spec), open_store(store), Progress()).tasks
    assert TrialRecord.read(open_store(store), task.key).epochs == 0
