"""A store checks what it reads. Damage is computed again or refused, and never gives another result."""

import json
import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import rsic
from rsic.progress import Progress
from rsic.store import Damaged, key_of, open_store
from rsic.store.tensors import read_tensors, write_tensors
from rsic.training import jobs
from rsic.vision import backbones, extraction, groups, shards
from rsic.vision.features import open_features
from tests.helpers import call_rsic, finished_run, read_json, tiny_spec, write_json, zero_second_half

pytestmark = pytest.mark.usefixtures("no_ray")


class Notes(Progress):
    text = ""

    def note(self, text):
        self.text += text

    def has(self, text):
        return text in self.text


@pytest.fixture(scope="module")
def sound(twenty_scenes, tmp_path_factory):
    spec = tiny_spec(twenty_scenes, epochs=2)
    return spec, (store := tmp_path_factory.mktemp("sound")), finished_run(spec, store)


@pytest.fixture
def store(sound, tmp_path):
    return shutil.copytree(sound[1], tmp_path / "store")


def outcome(results):
    return [(trial["id"], trial["val"], trial["test"], trial["history"][-1]["loss"]) for trial in results["trials"]]


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def listed(store):
    return [each["file"] for each in rsic.verify(store)["damaged"]]


@given(st.data())
def test_any_changed_byte_of_a_tensor_file_is_found(tmp_path_factory, data):
    store, values = open_store(tmp_path_factory.getbasetemp() / "tensors"), np.arange(6, dtype="f").reshape(2, 3)
    write_tensors(store, "a", safetensors.numpy.save({"values": values}))
    changed = bytearray(read_tensors(store, "a"))
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.integers(1, 255))
    store.write("a", changed)
    try:
        found = safetensors.numpy.load(read_tensors(store, "a"))
    except Damaged:
        return
    assert list(found) == ["values"] and np.array_equal(found["values"], values)  # only padding or a label changed


@pytest.mark.parametrize("harm", [zero_second_half, cut, os.unlink])
@pytest.mark.parametrize(
    "pattern",
    [
        "shards/*/*.npy",
        "features/*/features.json",
        "trials/*/best-*",
        "trials/*/trial.json",
        "runs/tiny/best/model.safetensors",
        "runs/tiny/best/backbone.safetensors",
    ],
)
def test_damage_is_listed_and_computed_again(sound, store, pattern, harm):
    spec, _, results = sound
    (file,), weights = store.glob(pattern), (store / "runs/tiny/best/model.safetensors").read_bytes()
    harm(file)
    assert listed(store) == [str(file)]
    again = rsic.run(spec, store, {"beam_width": 2} if "shards" in pattern else {}, progress=(notes := Notes()))
    assert again["status"] == "complete" and outcome(again)[0][3] == outcome(results)[0][3]
    assert notes.has(f"{file} is damaged") if harm is not os.unlink else notes.has("lost") or notes.has(" again")
    assert (store / "runs/tiny/best/model.safetensors").read_bytes() == weights and not listed(store)


def test_every_small_file_may_be_damaged_at_once(sound, store):
    spec, _, results = sound
    for file in (file for file in store.rglob("*.*") if file.suffix in (".json", ".safetensors")):
        cut(file)
    assert outcome(rsic.run(spec, store)) == outcome(results)
    assert [file for file in listed(store) if "/history/" not in file] == []
    assert (
        len(list(store.glob("damaged/*/best-*"))) == 1 and (store / "runs/tiny/history/1/results.json.damaged").exists()
    )


def test_a_changed_digit_in_the_inputs_gives_no_score_and_a_run_leaves_a_sound_store(sound, store):
    results = read_json(file := store / "runs/tiny/results.json")
    next(iter(results["inputs"]["backbones"].values()))["backbone"]["std"][0] += 0.7
    write_json(file, results)
    for command in (["evaluate", "tiny"], ["prune"]):
        done = call_rsic(*command, "--store", store)
        assert done.exit_code == 2 and f"{file} is damaged (its checksum is wrong)" in done.stderr
    assert outcome(rsic.run(sound[0], store)) == outcome(sound[2]) and not listed(store) and rsic.prune(store) == {}


@pytest.mark.parametrize(
    "pattern",
    [
        "runs/*/results.json",
        "runs/*/trials/*/test.json",
        "features/*/features.json",
        "splits/*",
        "backbones/*.safetensors",
    ],
)
def test_a_missing_file_is_listed_and_costs_no_other_in_a_prune(sound, store, pattern):
    (file,) = store.glob(pattern)
    file.unlink()
    before = {each for each in store.rglob("*.*") if "leases" not in each.parts}
    call_rsic("prune", "--store", store)
    assert listed(store) == [str(file)] and before <= set(store.rglob("*.*"))
    assert outcome(rsic.run(sound[0], store)) == outcome(sound[2]) and not listed(store)


def test_evaluate_moves_no_sound_weights(store):
    cut(file := next(store.glob("trials/*/trial.json")))
    with pytest.raises(Damaged, match=r"trial\.json is damaged"):
        rsic.evaluate("tiny", store)
    assert list(file.parent.glob("best-*"))


def test_a_damaged_backbone_is_fetched_again_before_it_is_used(sound, store):
    spec, _, results = sound
    zero_second_half(next(store.glob("backbones/*.safetensors")))
    for folder in ("features", "shards", "trials"):
        shutil.rmtree(store / folder)
    assert outcome(rsic.run(spec, store, progress=(notes := Notes()))) == outcome(results)
    assert notes.has("its checksum is wrong")


def test_evaluate_extracts_features_again_and_its_advice_on_weights_works(sound, store):
    spec, beam = sound[0], {"beam_width": 2}
    expected = rsic.evaluate("tiny", shutil.copytree(store, store.with_name("other")), beam)["trials"][0]["test"]
    zero_second_half(next(store.glob("shards/*/*.npy")))
    assert rsic.evaluate("tiny", store, beam)["trials"][0]["test"] == expected

    zero_second_half(weights := next(store.glob("trials/*/best-*")))
    os.utime(weights, (0, 0))  # decay on a disk changes no time
    with pytest.raises(rsic.InputError, match="run the spec again"):
        rsic.evaluate("tiny", store, {"beam_width": 3})
    rsic.run(spec, store)
    assert rsic.evaluate("tiny", store, beam)["trials"][0]["test"] == expected


def test_repair_removes_what_no_rerun_would_read(sound, store):
    zero_second_half(shard := next(store.glob("shards/*/*.npy")))
    cut(next(store.glob("audits/pictures-*")))
    assert {each["advice"] for each in rsic.verify(store)["damaged"]} == {"Pass --repair, and then run the spec again."}
    done = call_rsic("verify", "--store", store, "--repair")
    assert done.exit_code == 1 and f"{shard} is damaged" in done.stdout and not shard.exists()
    rsic.run(sound[0], store)
    assert call_rsic("verify", store).exit_code == 0 and shard.exists()
    cut(index := next(store.glob("shards/*/index/*")))
    assert listed(store) == [str(index)]


@pytest.mark.parametrize("harm", [zero_second_half, cut])
@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "backbone.safetensors", "index.json", "index.safetensors"]
)
def test_a_damaged_model_captions_nothing(model, scenes, tmp_path, name, harm):
    harm(file := shutil.copytree(model, tmp_path / "best") / name)
    done = call_rsic("caption", file.parent, scenes / "images/0.png")
    assert (done.exit_code, done.stdout) == (2, "") and f"{file} is damaged" in done.stderr
    assert listed(file.parent) == [str(file)] and rsic.verify(model)["ok"]


def edited(model, folder, change):
    change(saved := read_json(shutil.copytree(model, folder) / "model.json"))
    del saved["checksum"]
    return write_json(folder / "model.json", saved | {"checksum": key_of(saved)}).parent


@pytest.mark.parametrize(
    "backbone",
    [
        {"component": {"name": "local-dir:outside"}},
        {"component": {"name": "../outside"}},
        {"component": {"name": "test_resnet+hf-hub:a/b"}, "architecture": {"parts": {}}},
        {"architecture": {"transformers": {"model_type": "timm_wrapper", "architecture": "local-dir:outside"}}},
    ],
)
def test_a_saved_model_reads_nothing_outside_its_folder(model, tmp_path, backbone):
    with pytest.raises(rsic.InputError, match="may read nothing outside its folder"):
        rsic.load(edited(model, tmp_path / "best", lambda saved: saved["backbone"].update(backbone)), trust_code=True)


def test_a_model_with_a_later_preprocessing_is_refused(model, tmp_path):
    with pytest.raises(rsic.InputError, match=r'preprocessing, "cropped".*Upgrade rsic'):
        rsic.load(edited(model, tmp_path / "best", lambda saved: saved.update(preprocessing="cropped")))


def with_a_wrong_key(value, chance):
    """Renames one key, at any depth. Each level is as likely as the next, however many keys it has."""
    inner = [
        each
        for each in (value.values() if isinstance(value, dict) else value)
        if each and isinstance(each, dict | list)
    ]
    if inner and (isinstance(value, list) or chance.random() < 0.5) and with_a_wrong_key(chance.choice(inner), chance):
        return True
    if isinstance(value, dict):
        key = chance.choice(list(value))
        value[f"{key}_"] = value.pop(key)
    return isinstance(value, dict)


@pytest.mark.parametrize("seed", [*range(16), *(pytest.param(n, marks=pytest.mark.soak) for n in range(16, 200))])
def test_json_with_a_wrong_key_gives_a_message_or_the_right_result(sound, store, seed):
    (spec, _, results), chance = sound, random.Random(seed)
    files = sorted(store.rglob("*.json"))
    file = store / "runs/tiny/results.json" if seed % 3 == 0 else files[seed % len(files)]
    with_a_wrong_key(record := read_json(file), chance)
    write_json(file, record)
    for command in (["runs"], ["status", "tiny"], ["report", "tiny"], ["verify"], ["prune"], ["evaluate", "tiny"]):
        assert call_rsic(*command, "--store", store).exit_code in (0, 1, 2), "and it raises nothing"
    try:
        assert outcome(rsic.run(spec, store)) == outcome(results)
    except rsic.InputError as error:
        assert str(file.parent) in str(error)


@pytest.mark.parametrize("key", ["cider", "epochs"])
def test_results_without_a_number_that_commands_print_are_damaged(store, key):
    results = read_json(file := store / "runs/tiny/results.json")
    del (results["ranking"][0]["val"] if key == "cider" else results["trials"][0])[key]
    write_json(file, results)
    done = call_rsic("status", "tiny", "--store", store)
    assert done.exit_code == 2 and f'has no "{key}"' in done.stderr and listed(store) == [str(file)]


def test_one_damaged_run_or_lease_does_not_hide_the_others(store):
    for name, file in {"cut": "results.json", "keyless": "status.json"}.items():
        shutil.copytree(store / "runs/tiny", store / "runs" / name)
        (store / "runs" / name / file).write_text("{" if name == "cut" else '{"format": 1}')
    open_store(store).write("leases/tiny/1.json", b'{"format": 1')
    found = json.loads(call_rsic("runs", "--store", store, "--json").stdout)
    assert {run["name"]: run["status"] for run in found} == {
        "cut": "unreadable",
        "keyless": "unreadable",
        "tiny": "complete",
    }


def test_prune_deletes_nothing_from_a_trial_whose_record_is_wrong(store):
    file = next(store.glob("trials/*/trial.json"))
    before, text = sorted(file.parent.iterdir()), file.read_text()
    file.write_text(text.replace('"val_cider": ', '"val_cider": 9', 1).replace('": 90.', '": 9.'))
    assert rsic.prune(store) == {}
    shutil.rmtree(store / "runs/tiny")
    rsic.prune(store, note=(notes := []).append)
    assert sorted(file.parent.iterdir()) == before and "`rsic verify` says why" in notes[0]


@pytest.mark.parametrize(
    ("stage", "settings"), [("extraction", {}), ("audit", {}), ("extraction", {"adapt_epochs": 1})]
)
def test_images_that_change_during_a_run_enter_no_stored_result(
    sound, own_scenes, tmp_path, monkeypatch, stage, settings
):
    spec, original = sound[0] | {"dataset": str(own_scenes)} | settings, shutil.copytree(own_scenes, tmp_path / "kept")
    owner, method = (extraction.FeatureSet, "of") if stage == "extraction" else (groups.Grouping, "__init__")

    real = getattr(owner, method)

    def swapping(*arguments):
        for number in range(5):
            shutil.copy(original / "images/9.png", own_scenes / f"images/{number}.png")
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(rsic.InputError, match="has changed since the run began"):
        patch.setattr(owner, method, swapping)
        rsic.run(spec, tmp_path / "store")
    shutil.copytree(original, own_scenes, dirs_exist_ok=True)
    assert outcome(rsic.run(spec, tmp_path / "store")) == outcome(rsic.run(spec, tmp_path / "clean"))
    assert read_json(tmp_path / "store/runs/tiny/audit.json") == read_json(tmp_path / "clean/runs/tiny/audit.json")


def test_a_run_checks_large_features_once_on_a_node(sound, store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(shards, "LARGE_BYTES", 1)
    checks, real = [], shards.ShardedArray._verified
    monkeypatch.setattr(shards.ShardedArray, "_verified", lambda *given: checks.append(1) or real(*given))
    (key,), opened = (path.name for path in store.glob("features/*")), open_store(store)
    for each in (opened, replace(opened)):  # as another worker receives it
        open_features(each, key)[:]
    assert len(checks) == 20
    zero_second_half(next(store.glob("shards/*/*.npy")))
    with pytest.raises(Damaged):
        open_features(open_store(store), key)[:]


def test_new_decoding_code_writes_the_captions_again(sound, store, monkeypatch):
    monkeypatch.setattr(jobs, "DECODING_VERSION", jobs.DECODING_VERSION + 1)
    rsic.run(sound[0], store)
    assert len(list(store.glob("trials/*/captions-*"))) == 4


def test_fresh_fetches_the_weights_again_for_that_run_alone(twenty_scenes, tmp_path, monkeypatch):
    def digest(**options):
        results = rsic.run(spec | {"name": options.pop("name")}, tmp_path, progress=notes, **options)
        return results["inputs"]["backbones"]["test_resnet"]["backbone"]["weights_digest"]

    def download(request, state, classes, real=backbones.BackboneRequest._network):
        if not hub:
            raise rsic.InputError("offline")
        network = real(replace(request, weights="random"), state, classes)
        next(network.parameters()).data += hub[0]
        return network

    monkeypatch.setattr(backbones.BackboneRequest, "_network", download)
    spec, hub, notes = {"dataset": str(twenty_scenes), "model": "consensus", "backbone": "test_resnet"}, [0], Notes()
    spec |= {"meteor": False, "spice": False}
    first, hub[0] = digest(name="a"), 0.01
    second = digest(name="b", fresh=True)
    hub.clear()
    assert (digest(name="a"), digest(name="b")) == (first, second) and first != second
    assert digest(name="c", fresh=True) == first and notes.has("cannot be fetched again")
