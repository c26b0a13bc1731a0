"""Pretrained models in a sweep, from the spec to the saved and the merged model."""

import json
import os
import shutil
from unittest.mock import patch

import peft
import pytest
import safetensors.numpy
import torch
import transformers
from PIL import Image

import rsic
from rsic.data.subwords import on_one_line
from rsic.errors import InputError
from rsic.pipeline.resources import Node, trial_request
from rsic.pretrained.files import BaseModelRequest
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.training.jobs import Training
from tests.helpers import (
    CPU,
    OWN,
    ROOT,
    call_rsic,
    finished_run,
    pretrained_spec,
    read_json,
    run_rsic,
    without_ray,
    write_spec,
    zero_second_half,
)
from tests.pretrained.reference import generated
from tests.tiny_models import SIDE

pytestmark = pytest.mark.usefixtures("no_ray")


class Notes(Progress):
    def __init__(self):
        self.seen = []

    def note(self, text):
        self.seen.append(text)


@pytest.fixture(scope="module")
def sweep(tiny, twenty_scenes, tmp_path_factory):
    """The base model's folder is gone afterwards, so everything must come from the store."""
    folder = tmp_path_factory.mktemp("sweep")
    base = shutil.copytree(tiny("smolvlm"), folder / "smolvlm")
    losses = ["pce", "tce", f"{ROOT}/examples/focal_loss.py:focal"]
    spec = pretrained_spec(twenty_scenes, [str(base), "consensus"], epochs=[0, 2], loss=losses, early_stopping="none")
    results = finished_run(spec | {"backbone": f"{OWN}:tiny_backbone"}, folder / "store")
    shutil.rmtree(base)
    return folder / "store", results


def test_every_loss_trains_beside_one_zero_shot_trial_and_consensus(sweep):
    store, results = sweep
    adapted = [trial for trial in results["trials"] if trial["config"]["loss"]]
    (zero_shot,) = (trial for trial in results["trials"] if trial["config"]["epochs"] == 0)

    assert results["status"] == "complete" and len(results["trials"]) == 5 and len(adapted) == 3
    assert all(trial["history"][1]["val_loss"] < trial["history"][0]["val_loss"] for trial in adapted)
    assert zero_shot["history"][0]["loss"] is None and zero_shot["test"]["cider"] is not None
    for trial in adapted:  # validation during training scores text as the results do
        assert trial["val"]["cider"] == pytest.approx(max(epoch["val_cider"] for epoch in trial["history"]))
        names = safetensors.numpy.load_file(store / "trials" / trial["id"] / "state-2.safetensors")
        assert all("lora_" in name or name.startswith("adam/") for name in names)
    assert "smolvlm zero-shot" in (store / "runs/tiny/report.html").read_text()
    assert rsic.verify(store)["ok"] and not rsic.prune(store)


def test_evaluate_decodes_again_from_the_store_alone(sweep):
    store, results = sweep
    again = rsic.evaluate("tiny", store, {"beam_width": 2, "rerank": "consensus"})
    assert len([trial for trial in again["trials"] if trial["test"]]) == len(results["trials"])


@pytest.mark.parametrize(
    "name",
    ["smolvlm", "blip", *(pytest.param(each, marks=pytest.mark.soak) for each in ("llava", "qwen2-vl", "paligemma"))],
)
def test_the_run_the_saved_model_the_adapter_and_the_merged_model_write_the_same_captions(
    name, tiny, twenty_scenes, tmp_path
):
    notes = Notes()
    results = rsic.run(pretrained_spec(twenty_scenes, tiny(name), prompt="road"), tmp_path / "store", progress=notes)
    own = read_json(tmp_path / "store/runs/tiny" / results["trials"][0]["predictions"])
    files = {image["imgid"]: image["filename"] for image in read_json(twenty_scenes / "dataset.json")["images"]}
    paths = [twenty_scenes / "images" / files[each["image_id"]] for each in own]
    best = shutil.copytree(tmp_path / "store/runs/tiny/best", tmp_path / "copy")
    shutil.rmtree(tmp_path / "store")
    merged = tmp_path / "merged"
    assert call_rsic("export", best, "--merged", merged).exit_code == 0

    auto, processor = transformers.AutoModelForImageTextToText, transformers.AutoProcessor.from_pretrained(merged)
    about, exported = read_json(merged / "prompt.json"), auto.from_pretrained(merged)
    adapted = peft.PeftModel.from_pretrained(auto.from_pretrained(tiny(name)), best)
    limits = {key: getattr(exported.generation_config, key) for key in ("max_new_tokens", "suppress_tokens")}
    limits |= {} if name == "blip" else {"eos_token_id": exported.generation_config.eos_token_id}
    pictures = [Image.open(path).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for path in paths]

    def captions(network, **options):
        texts = (generated(network, processor, about["text"], picture, **options) for picture in pictures)
        return [" ".join(on_one_line(text)) for text in texts]

    expected = [each["caption"] for each in own]
    assert all(expected) and about["prompt"] == "road"
    assert rsic.load(best).caption(paths) == captions(adapted, **limits) == expected
    assert captions(exported, **(limits if name == "blip" else {})) == expected
    assert captions(auto.from_pretrained(tiny(name)), **limits) != expected
    assert any("takes the plain path" in note for note in notes.seen) == (name == "blip")
    (described,) = rsic.load(best).describe(paths[:1], confidence=True, words=2)
    assert 0 <= described["confidence"] <= 1 and len(described["steps"][0]["likeliest"]) == 2


def test_a_resumed_trial_equals_an_unbroken_one(tiny, twenty_scenes, tmp_path):
    spec, checkpoints = pretrained_spec(twenty_scenes, tiny("llava")), []
    for name, is_broken in (("unbroken", False), ("broken", True)):
        if is_broken:
            with patch.object(Training, "step", _one_epoch(Training.step)):
                assert finished_run(spec, tmp_path / name)["trials"][0]["epochs"] == 1
        (trial,) = finished_run(spec, tmp_path / name)["trials"]
        checkpoints.append((tmp_path / name / "trials" / trial["id"] / "state-2.safetensors").read_bytes())
    assert checkpoints[0] == checkpoints[1]


def test_init_from_continues_an_adapter_with_another_prompt(tiny, twenty_scenes, tmp_path):
    base = shutil.copytree(tiny("qwen2-vl"), tmp_path / "base")
    (first,) = finished_run(spec := pretrained_spec(twenty_scenes, str(base), epochs=1), tmp_path / "a")["trials"]
    shutil.rmtree(base)
    more = {key: value for key, value in spec.items() if key not in ("model", "lora_rank", "image_size")}
    more |= {"init_from": str(tmp_path / "a/runs/tiny/best"), "prompt": "Describe this aerial image."}
    (second,) = finished_run(more, tmp_path / "b")["trials"]
    assert second["history"][0]["loss"] < first["history"][0]["loss"] and second["config"]["lora_rank"] == 4


def _one_epoch(step):
    def broken(job, hardware):
        if job.record.epochs:
            raise RuntimeError("the machine is gone")
        return step(job, CPU)

    return broken


def test_prefix_is_searched_continued_and_saved_like_any_model(tiny, twenty_scenes, tmp_path):
    spec = pretrained_spec(
        twenty_scenes, "prefix", language_model=tiny("gpt2"), backbone="test_resnet", weights="random"
    )
    del spec["image_size"]
    first = finished_run(spec | {"lora_rank": {"integers": [1, 8]}, "budget": {"trials": 2}}, tmp_path / "a")
    more = {key: spec[key] for key in ("dataset", "epochs", "max_words", "meteor", "spice", "learning_rate")}
    second = finished_run(more | {"name": "more", "init_from": str(tmp_path / "a/runs/tiny/best")}, tmp_path / "b")

    (best,) = (trial for trial in first["trials"] if trial["id"] == first["best"]["trial"])
    assert len(first["trials"]) == 2 and second["trials"][0]["config"]["lora_rank"] == best["config"]["lora_rank"]
    assert second["trials"][0]["history"][0]["loss"] < best["history"][0]["loss"]
    assert len(rsic.load(tmp_path / "b/runs/more").caption(twenty_scenes / "images")) == 20
    with pytest.raises(InputError, match="only a vision-language model can be merged"):
        rsic.export(tmp_path / "b/runs/more", merged=tmp_path / "merged")


def plan_of(spec, store, **options):
    return make_plan(load_spec(spec), open_store(store), Progress(), **options)


def test_a_trials_key_holds_the_commit_and_the_hub_is_asked_once(tiny, twenty_scenes, tmp_path):
    spec, keys = pretrained_spec(twenty_scenes, "owner/model"), []
    for commit in ("a" * 40, "b" * 40):
        snapshot = shutil.copytree(tiny("llava"), tmp_path / "hub" / commit)
        with patch("huggingface_hub.snapshot_download", return_value=str(snapshot)):
            keys.append((plan := plan_of(spec, tmp_path / commit)).tasks[0].key)
        assert plan.inputs["base_models"]["owner/model"]["commit"] == commit
    with patch("huggingface_hub.snapshot_download", side_effect=OSError("no internet")):
        assert plan_of(spec, tmp_path / commit).tasks[0].key == keys[1] != keys[0]
        with pytest.raises(InputError, match=r"owner/model cannot be downloaded \(OSError: no internet"):
            plan_of(spec, tmp_path / "empty")


def test_a_new_process_fetches_a_model_by_its_hub_name(tiny, twenty_scenes, tmp_path):
    """The hub's library imports its parts lazily, and the other tests have imported them all."""
    repository = tmp_path / "cache/models--owner--model"
    shutil.copytree(tiny("llava"), repository / "snapshots" / (commit := "c" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    spec = write_spec(tmp_path, pretrained_spec(twenty_scenes, "owner/model"))
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(repository.parent)}
    done = run_rsic("fetch", spec, "--store", tmp_path / "store", env=offline)
    assert done.returncode == 0, done.stderr
    assert BaseModelRequest("owner/model", "model").stored(open_store(tmp_path / "store")).commit == commit


def test_a_stored_language_model_is_not_taken_for_a_vision_language_model(tiny, twenty_scenes, tmp_path):
    BaseModelRequest(tiny("gpt2"), "language_model").fetch(open_store(tmp_path))
    with pytest.raises(InputError, match="not an image-to-text model"):
        plan_of(pretrained_spec(twenty_scenes, tiny("gpt2")), tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "./absent"}, "model: the folder ./absent does not exist"),
        ({"model": "tests"}, "write ./tests"),
        ({"bertscore": "./absent"}, "bertscore: the folder ./absent does not exist"),
        ({"bertscore": "true"}, "should name a text encoder"),
        ({"epochs": 0}, "lora_rank: a/b with epochs 0 has no such setting"),
    ],
)
def test_a_dry_run_refuses_what_needs_no_download(changes, message, twenty_scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(InputError, match=message):
        plan_of(pretrained_spec(twenty_scenes, "a/b") | changes, tmp_path, dry_run=True)


def test_another_image_size_than_the_towers_own_gets_a_note(tiny, twenty_scenes, tmp_path):
    for side in (SIDE, SIDE // 2):
        spec = load_spec(pretrained_spec(twenty_scenes, tiny("smolvlm"), image_size=side))
        make_plan(spec, open_store(tmp_path), notes := Notes())
        assert any(f"its own image_size, {SIDE}" in note for note in notes.seen) == (side != SIDE)


def test_code_that_a_model_names_is_never_run(tiny, twenty_scenes, tmp_path):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {f"Auto{kind}": "own.Own" for kind in ("Config", "Processor", "ModelForImageTextToText")}}
    config = read_json(folder / "config.json") | code | {"attn_implementation": "owner/kernel"}
    (folder / "config.json").write_text(json.dumps(config))
    assert (
        finished_run(pretrained_spec(twenty_scenes, str(folder), epochs=1), tmp_path / "store")["status"] == "complete"
    )

    (folder / "config.json").write_text(json.dumps(config | {"architecture": f"local-dir:{tmp_path}"}))
    with pytest.raises(InputError, match="outside its files"):
        plan_of(pretrained_spec(twenty_scenes, str(folder)), tmp_path / "store")
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="needs code from its repository, which rsic never runs"):
        plan_of(pretrained_spec(twenty_scenes, str(folder)), tmp_path / "store")
    assert not (tmp_path / "ran").exists() and not list((tmp_path / "store").rglob("*.py"))


def test_pickled_weights_are_stored_as_safetensors(tiny, tmp_path):
    folder = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    torch.save({name: torch.tensor(values) for name, values in weights.items()}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with BaseModelRequest(str(folder), "language_model").fetch(open_store(tmp_path / "store")).opened() as opened:
        assert safetensors.numpy.load_file(opened / "model.safetensors").keys() == weights.keys()
    assert not list((tmp_path / "store").rglob("*.bin"))


def test_a_damaged_base_model_is_found_and_fetched_again(tiny, twenty_scenes, tmp_path):
    finished_run(spec := pretrained_spec(twenty_scenes, tiny("llava"), epochs=1), tmp_path)
    zero_second_half(weights := next((tmp_path / "backbones").glob("base-*-model.safetensors")))
    assert str(weights) in [each["file"] for each in rsic.verify(tmp_path)["damaged"]]
    assert finished_run(spec | {"seed": 1, "name": "other"}, tmp_path)["status"] == "complete"
    assert finished_run(spec, tmp_path)["status"] == "complete" and rsic.verify(tmp_path)["ok"]


def test_a_large_model_loads_in_bf16_and_takes_a_whole_gpu(tiny, twenty_scenes, tmp_path):
    spec, node = pretrained_spec(twenty_scenes, tiny("llava"), epochs=1), [Node(8, 1)]
    assert trial_request(plan_of(spec, tmp_path / "small").spec, node).gpus == 0.25
    with patch("rsic.pretrained.files.LARGE_PARAMETERS", 1_000):
        assert trial_request(plan_of(spec, tmp_path / "large").spec, node).gpus == 1
        assert trial_request(plan_of(spec | {"gpus_per_trial": 0.5}, tmp_path / "large").spec, node).gpus == 0.5
        assert finished_run(spec, tmp_path / "large")["status"] == "complete"
        model = rsic.load(tmp_path / "large/runs/tiny")._trial.model
    assert {(each.requires_grad, each.dtype) for each in model.parameters()} == {
        (False, torch.bfloat16),
        (True, torch.float32),
    }


def test_a_model_or_a_batch_that_cannot_fit_says_so_before_training(tiny, twenty_scenes, tmp_path):
    spec = pretrained_spec(twenty_scenes, tiny("llava"), batch_size=80)
    with (
        patch("rsic.pretrained.loading.free_memory", return_value=1_000),
        pytest.raises(InputError, match="does not fit"),
    ):
        finished_run(spec, tmp_path)
    assert not (tmp_path / "shards").exists()
    with patch("rsic.pretrained.loading.free_memory", return_value=2_000_000):
        (trial,) = finished_run(spec, tmp_path)["trials"]
    assert trial["epochs"] == 0 and "a batch of 80 captions: lower batch_size" in trial["error"]


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("./absent", {}, "the folder ./absent does not exist"),
        ("gpt2", {}, '"gpt2", which is not an image-to-text model.*model: prefix'),
        ("llava", {"image_size": 64}, "cannot caption a test image of 64 pixels. Remove image_size"),
        ("llava", {"prompt": "<image> What is it?"}, "prompt: it holds <image>"),
        ("encoder-decoder", {"prompt": "A photo of"}, "reads only the image"),
        ("llava", {"backbone": "resnet50"}, "backbone: resnet50 cannot be used, because .* its own vision tower"),
        ("llava", {"hidden_size": 8}, "hidden_size: .* has no such setting"),
        ("llava", {"epochs": {"integers": [0, 3]}}, "a range must start at 1"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_before_any_feature(model, changes, message, tiny, twenty_scenes, tmp_path):
    with pytest.raises(InputError, match=message):
        finished_run(pretrained_spec(twenty_scenes, model if "/" in model else tiny(model), **changes), tmp_path)
    assert not (tmp_path / "shards").exists()


def test_zero_shot_is_one_trial_and_only_for_a_vision_language_model():
    spec = {"name": "a", "dataset": "d", "model": ["a/b", "lstm"], "epochs": [0, 3], "seed": [0, 1], "scst": "beam"}
    zero_shot = [trial for trial in load_spec(spec | {"loss": ["pce", "tce"]}).trials() if trial.is_zero_shot]
    assert [(t.model, t.loss, t.seed, t.lora_rank, t.scst_epochs) for t in zero_shot] == [
        ("a/b", None, None, None, None)
    ]
    with pytest.raises(InputError, match="epochs: 0 means zero-shot, but lstm must be trained"):
        load_spec(spec | {"epochs": 0})


def test_a_bucket_serves_the_base_model_and_the_saved_model(tiny, twenty_scenes, tmp_path, s3):
    spec = pretrained_spec(twenty_scenes, tiny("llava"), epochs=1)
    assert rsic.fetch(spec, s3)[tiny("llava")].startswith(f"{s3}/backbones/base-")
    with without_ray():
        assert rsic.run(spec, s3)["status"] == "complete"
    assert len(rsic.load(f"{s3}/runs/tiny/best").caption(twenty_scenes / "images")) == 20
    assert rsic.verify(s3)["ok"]
