"""What a run chooses on: the roles of the splits, and cross-validation."""

from pathlib import Path

import numpy as np
import pytest

import rsic
from rsic.data.loading import load_dataset
from rsic.metrics.cider import Cider
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from tests.helpers import edit_images, finished_run, read_json, tiny_model_spec


def scored_ids(results, folder):
    files = (results["trials"][0][key] for key in ("val_predictions", "predictions"))
    return [{row["image_id"] for row in read_json(Path(folder) / file)} for file in files]


def test_splits_take_the_roles_that_the_spec_gives(scenes, tmp_path):
    ids = {name: {i.id for i in load_dataset(str(scenes)).split(name)} for name in ("train", "val", "test")}
    spec, folder = tiny_model_spec(scenes, "consensus", keep_training_data=True), tmp_path / "runs/tiny"
    swapped = finished_run(spec | {"validate_on": "test", "test_on": "val"}, tmp_path)
    assert scored_ids(swapped, folder) == [ids["test"], ids["val"]]

    results = finished_run(spec | {"validate_on": "train", "test_on": "val"}, tmp_path)
    drawn, tested = scored_ids(results, folder)
    assert drawn < ids["train"] and len(drawn) == 12 and tested == ids["val"]
    assert set(read_json(folder / "best/index.json")["image_ids"]) == ids["train"] - drawn
    other = rsic.evaluate("tiny", tmp_path, {"test_on": "test"})
    assert scored_ids(other, other["folder"]) == [drawn, ids["test"]]
    again = rsic.run(spec | {"validate_on": "train"}, tmp_path)
    assert again["trials"][0]["id"] == results["trials"][0]["id"]
    assert again["trials"][0]["test"] == other["trials"][0]["test"]
    assert len(list(tmp_path.glob("features/*"))) == 1


def test_a_role_needs_its_split(own_scenes, tmp_path):
    edit_images(own_scenes, lambda images: [image.pop("split") for image in images])
    with pytest.raises(rsic.InputError, match=r"test_on: .* has no val split"):
        rsic.train(tiny_model_spec(own_scenes, "consensus", validate_on="train", test_on="val"), tmp_path)


def test_folds_rank_the_sweep_by_the_plain_formula(scenes, tmp_path):
    spec = tiny_model_spec(scenes, "consensus", folds=3, ridge=[0.001, 0.1, 100])
    rsic.train(spec, tmp_path, {"ridge": 0.1})
    ranking = rsic.run(spec, tmp_path)["ranking"]
    plan = make_plan(load_spec(spec), open_store(tmp_path), Progress())
    memory = plan.tasks[0].lookup(plan.store).memory()
    chosen, groups = {}, plan.splits["train"].groups  # a few of these scenes are near-identical
    for fold in range(3):
        out = [image for image in range(120) if groups[image] // 10 % 3 == fold]
        rest = [image for image in range(120) if image not in out]
        seen, cider = memory.features[rest], Cider([memory.captions[image] for image in rest])
        candidates = sorted({words for image in rest for words in memory.captions[image]})
        table = np.array([cider.scores(candidates, [image] * len(candidates)) for image in range(len(rest))])
        unit = ((memory.features - seen.mean(0)) / np.where(seen.std(0) > 1e-6, seen.std(0), np.inf)).astype(float)
        unit /= np.linalg.norm(unit, axis=1, keepdims=True)
        kernel = np.exp(unit @ unit[rest].T - 1)
        weights = kernel[out] @ np.linalg.inv(kernel[rest] + 0.1 * np.eye(len(rest)))
        best = (weights @ (table - table.mean(0)) + table.mean(0)).round(9).argmax(axis=1)
        chosen |= {image: candidates[place] for image, place in zip(out, best, strict=True)}
    plain = Cider(memory.captions).scores([chosen[image] for image in range(120)]).mean()
    scores = {row["config"]["ridge"]: row["folds_cider"] for row in ranking}
    assert scores[0.1] == pytest.approx(plain)
    assert list(scores.values()) == sorted(set(scores.values()), reverse=True)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"test_on": "val"}, "both val"),
        ({"folds": 5}, "no such setting"),
        ({"model": ["consensus", "lstm"], "folds": 5}, "all trials need the same"),
        ({"model": "consensus", "folds": 5, "adapt_epochs": 1}, "has seen every fold"),
    ],
)
def test_a_choice_that_would_mislead_is_refused(settings, said):
    with pytest.raises(rsic.InputError, match=said):
        load_spec({"name": "x", "dataset": "unread", **settings})
