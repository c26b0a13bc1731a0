import re
import shutil

import pytest
import safetensors.torch
from PIL import Image

from rsic.errors import InputError
from rsic.pipeline.run import preview_plan
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.store import open_store
from rsic.sweep.plan import _what_matters
from rsic.sweep.planning import make_plan
from tests.helpers import OWN, ROOT, edit_images, tiny_spec


@pytest.fixture
def keys(own_scenes, tmp_path):
    """The features' key and the trial's key of each trial."""

    def keys(fresh=False, **changes):
        spec = load_spec(tiny_spec(own_scenes) | changes)
        plan = make_plan(spec, open_store(tmp_path / "store"), Progress(), fresh)
        return [(task.features["pooled"], task.key) for task in plan.tasks]

    return keys


def changed(before, after):
    ((features, trial),), ((new_features, new_trial),) = before, after
    return features != new_features, trial != new_trial


def test_names_places_and_scheduling_are_no_part_of_a_key(keys, own_scenes, tmp_path):
    moved = shutil.copytree(own_scenes, tmp_path / "moved")
    assert keys(name="other", dataset=str(moved), early_stopping="none", cpus_per_trial=2) == keys()
    assert keys(epoch_timeout_minutes=1, node_timeout_minutes=1) == keys()


@pytest.mark.parametrize("is_native_here", [False, True])
def test_auto_precision_follows_the_trials_device_and_not_the_drivers(
    own_scenes, tmp_path, monkeypatch, is_native_here
):
    def precision(workers=None, **changes):
        monkeypatch.setenv("RAY_ADDRESS", "local" if workers is None else "127.0.0.1:9")
        monkeypatch.setenv("RSIC_WORKERS", workers or "")
        spec = load_spec(tiny_spec(own_scenes, precision="auto", **changes))
        return preview_plan(spec, open_store(tmp_path), Progress(), fresh=False).tasks[0].config.precision

    monkeypatch.setattr("rsic.device.has_bf16", lambda device: is_native_here)
    assert precision(gpus_per_trial=0) == ("bf16" if is_native_here else "fp32")
    assert precision("cpus=8,gpus=1,max=2") == "bf16"
    assert precision("cpus=8,gpus=1,max=2", gpus_per_trial=0) == precision("cpus=8,max=2") == "fp32"


@pytest.mark.parametrize(
    "setting",
    [{"seed": 1}, {"epochs": 4}, {"loss": "tce"}, {"hidden_size": 8}, {"precision": "bf16"}, {"min_word_count": 2}],
    ids=str,
)
def test_a_training_setting_changes_the_trial_and_not_the_features(keys, setting):
    assert changed(keys(), keys(**setting)) == (False, True)


@pytest.mark.parametrize(("image", "retrains"), [(0, True), (8, True), (9, False)], ids=["train", "val", "test"])
def test_captions_never_change_features_and_test_captions_change_no_trial(keys, own_scenes, image, retrains):
    before = keys()
    edit_images(own_scenes, lambda images: images[image]["sentences"].pop())
    assert changed(before, keys()) == (False, retrains)


def test_pixels_weights_and_fresh_change_everything(keys, own_scenes, tmp_path):
    before = keys()
    assert changed(before, keys(fresh=True)) == (True, True)
    (stored,) = tmp_path.glob("store/backbones/*.safetensors")
    weights = safetensors.torch.load(stored.read_bytes())
    safetensors.torch.save_file(weights, file := tmp_path / "w.safetensors")
    assert keys(weights=str(file)) == before
    weights["0.bias"][0] += 1
    safetensors.torch.save_file(weights, file)
    assert changed(before, keys(weights=str(file))) == (True, True)
    Image.new("RGB", (9, 9)).save(own_scenes / "images/0.png")
    assert changed(before, keys()) == (True, True)


def test_tce_at_zero_is_the_pce_trial(keys, caplog):
    assert keys(loss=["pce", "tce"], gamma=[0, 0.1]) == keys(loss="pce") + keys(loss="tce")
    assert "1 trial would repeat another" in caplog.text


def test_editing_a_loss_changes_only_its_trials(keys, tmp_path):
    file = shutil.copy(ROOT / "examples/focal_loss.py", tmp_path / "mine.py")
    before = keys(loss=["tce", f"{file}:focal"])
    file.write_text(file.read_text().replace("2.0", "3.0"))
    after = keys(loss=["tce", f"{file}:focal"])
    assert after[0] == before[0]
    assert changed(before[1:], after[1:]) == (False, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "absent.py:f"}, "absent.py cannot be read"),
        ({"loss": f"{OWN}:useles"}, 'Did you mean "useless"?'),
        ({"loss": f"{OWN}:reduced"}, "must return one value for each token"),
        ({"loss": f"{OWN}:reduced", "label_smoothing": 0.1}, "must return one value for each token"),
        ({"loss": f"{OWN}:useless", "loss_args": {"k": 1}}, 'takes no argument "k"'),
        ({"model": f"{OWN}:tiny_backbone"}, "must be a subclass"),
        ({"model": f"{OWN}:Gru", "model_args": {"dropout": 7}}, "own_code.py:Gru, line "),
        ({"backbone": "resnet188"}, 'Did you mean "resnet18"?'),
        ({"weights": "absent.pth"}, "absent.pth: No such file"),
    ],
)
def test_code_and_weights_are_tried_before_any_work(keys, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        keys(**settings)


def test_a_setting_at_its_default_stays_out_of_the_key():
    (config,) = load_spec({"name": "a", "dataset": "d"}).trials()
    sizes = {"embedding_size": 512, "hidden_size": 512, "min_word_count": 1, "max_words": 30, "batch_size": 64}
    rest = {"model": "lstm", "loss": "pce", "learning_rate": 1e-4, "epochs": 50, "precision": "fp32", "seed": 0}
    assert _what_matters(config, Component("lstm"), Component("pce")) == sizes | rest
