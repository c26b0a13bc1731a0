"""`best/` keeps the last good model, whatever becomes of a changed run."""

import shutil
from contextlib import nullcontext

import pytest
import torch

import rsic
from rsic.jobs import Executor
from rsic.progress import Progress
from rsic.store import DiskFull, Folder, open_store
from rsic.store.runs import RunFolder
from rsic.sweep.schedule import Status
from tests.helpers import finished_run, read_json, tiny_spec, without_ray


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += f"{text}\n"


@pytest.fixture(scope="module")
def first(twenty_scenes, tmp_path_factory):
    """A store with a complete run. Seed 1 is stored too, and seed 2 is not."""
    spec, store = tiny_spec(twenty_scenes, epochs=1, seed=0), tmp_path_factory.mktemp("first")
    rsic.train(spec | {"seed": 1}, store)
    finished_run(spec, store)
    return spec, store


@pytest.fixture
def run(first, tmp_path):
    """Runs the spec with changes, with no Ray. `fate` is that of the trials that are not stored."""
    store = shutil.copytree(first[1], tmp_path / "store")

    def run(fate=None, **changes):
        class Fated(Executor):
            def train(self, sweep):
                for key in sweep.schedule.having(Status.WAITING):
                    fate(sweep, key)

        run.notes = Notes()
        with without_ray(Fated if fate else Executor):
            return rsic.run(first[0] | changes, store, progress=run.notes)

    run.store, run.folder = store, store / "runs/tiny"
    return run


def fails(sweep, key):
    sweep.schedule.fail(key, "it diverged.")


def is_interrupted(sweep, key):
    raise KeyboardInterrupt


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def seed_of(folder):
    """Of a model that loads and captions."""
    assert rsic.load(folder, trust_code=True).caption([torch.rand(32, 32, 3).mul(255).byte().numpy()])
    return read_json(folder / "model.json")["config"]["seed"]


@pytest.mark.parametrize("fate", [fails, is_interrupted])
def test_the_last_model_outlasts_failed_changes_and_history_has_each_results_own(run, fate):
    before = files(best := run.folder / "best")

    def watched(sweep, key):
        assert files(best) == before  # as a kill would leave it
        fate(sweep, key)

    for seed in (2, 3):
        with pytest.raises(KeyboardInterrupt) if fate is is_interrupted else nullcontext():
            run(watched, seed=seed)
        assert files(best) == before and seed_of(best) == 0 and read_json(run.folder / "results.json")["best"] is None
        assert f"belongs to the results in {run.folder}/history/1," in run.notes.text.splitlines()[-1]

    assert run(seed=1)["status"] == "complete" and seed_of(best) == 1 and files(best).keys() == before.keys()
    assert [path.parent.name for path in run.folder.glob("history/*/best")] == ["1"]
    assert files(run.folder / "history/1/best") == before and not (run.folder / "best-origin.json").exists()


def test_an_incomplete_run_saves_its_model_beside_a_complete_runs(run):
    results = run(fails, seed=[1, 2])
    assert (results["status"], results["best"]["path"]) == ("incomplete", "incomplete/best")
    assert (seed_of(run.folder / "best"), seed_of(run.folder / "incomplete/best")) == (0, 1)

    run(fails, seed=[1, 3])
    assert seed_of(run.folder / "history/2/incomplete/best") == 1 and not (run.folder / "history/2/best").exists()
    rsic.train(read_json(run.folder / "results.json")["spec"] | {"seed": 3}, run.store)
    assert run(seed=[1, 3])["best"]["path"] == "best" and seed_of(run.folder / "best") in (1, 3)
    assert not (run.folder / "incomplete").exists()


def test_an_incomplete_run_replaces_only_an_incomplete_runs_model(run):
    shutil.rmtree(run.folder)
    for seed in (0, 1):
        assert run(fails, seed=[seed, 2])["best"]["path"] == "best" and seed_of(run.folder / "best") == seed
    assert seed_of(run.folder / "history/1/best") == 0


def test_a_run_whose_trials_were_deleted_keeps_its_results_and_model(run):
    shutil.rmtree(run.store / "trials")
    run(fails)
    assert seed_of(run.folder / "best") == 0
    assert read_json(run.folder / "history/1/results.json")["status"] == "complete"

    assert run()["status"] == "complete" and not (run.folder / "best-origin.json").exists()


def test_a_disk_that_fills_while_saving_leaves_the_last_model(run, monkeypatch):
    before, upload = files(run.folder / "best"), Folder.upload

    def full(store, name, source):
        if name.startswith("runs/tiny/best/") and name.endswith("/model.json"):
            raise DiskFull("no space")
        upload(store, name, source)

    with monkeypatch.context() as patch, pytest.raises(DiskFull):
        patch.setattr(Folder, "upload", full)
        run(seed=1)
    assert files(run.folder / "best") == before and "history/1," in run.notes.text.splitlines()[-1]
    assert run(seed=1)["status"] == "complete" and seed_of(run.folder / "best") == 1


def test_after_a_kill_at_any_step_of_saving_one_model_loads_whole_and_the_rerun_finishes(run, tmp_path, monkeypatch):
    def answer(folder):
        model = rsic.load(folder / "best", trust_code=True)
        return list(model.describe([f"{spec['dataset']}/images/9.png"], confidence=True))

    def watched(method):
        def call(store, name, *arguments):
            method(store, name, *arguments)
            if name.startswith("runs/tiny/best/"):
                moments.append(shutil.copytree(run.folder, tmp_path / str(len(moments))))

        return call

    spec, moments = read_json(run.folder / "results.json")["spec"], []
    old = answer(run.folder)
    with monkeypatch.context() as patch:
        for name in ("upload", "delete", "link"):
            patch.setattr(Folder, name, watched(getattr(Folder, name)))
        run(seed=1)
    new, saved = answer(run.folder), files(run.folder / "best")
    answers = list(map(answer, moments))
    switch = answers.index(new)
    assert old != new and switch > 0 and answers == [old] * switch + [new] * (len(answers) - switch)
    for moment in (moments[switch - 1], moments[switch + 2], moments[-2]):
        shutil.rmtree(run.folder)
        moment.rename(run.folder)
        assert run(seed=1)["status"] == "complete" and files(run.folder / "best") == saved


def test_a_replacement_on_s3_drops_the_old_models_files_and_not_a_users(s3):
    def saving(*names):
        return lambda folder: [store.write_json(f"{folder}/{name}", {"format": 1, "of": names}) for name in names]

    models = RunFolder(store := open_store(s3), "tiny").models
    models.replace("best", saving("index.json", "index.safetensors", "model.json"))
    store.write("runs/tiny/best/captions.json", b"[]")
    models.replace("best", saving("model.safetensors", "model.json"))
    assert store.names("runs/tiny") == ["best/captions.json", "best/model.json", "best/model.safetensors"]
    assert store.read_record("runs/tiny/best/model.json", 1)["of"] == ["model.safetensors", "model.json"]


def test_each_datasets_model_outlasts_a_failed_change(first, run):
    path, best = first[0]["dataset"], run.folder / "best"
    both = {"a": path, "b": path}
    run(fails, dataset=both, seed=2)
    assert seed_of(best) == 0
    run(dataset=both)
    assert [seed_of(best / name) for name in both] == [0, 0] and {p.name for p in best.iterdir()} == set(both)

    with pytest.raises(KeyboardInterrupt):
        run(is_interrupted, dataset=both, seed=2)
    assert f"{best}/a is not this run's model. It belongs to the results in {run.folder}.a/history/2," in run.notes.text
    results = run(fails, dataset=both, seed=[1, 2])
    assert [seed_of(best / name) for name in both] == [0, 0]
    assert seed_of(run.folder / results["datasets"]["b"]["best"]["path"]) == 1

    run(fails, dataset={"a": path, "c": path}, seed=2)
    assert [seed_of(best / name) for name in both] == [0, 0] and not (run.folder / "history/2/best").exists()
    run(dataset={"a": path, "c": path}, seed=1)
    assert {p.name: seed_of(p) for p in best.iterdir()} == {"a": 1, "c": 1}
    run()
    assert seed_of(best) == 0 and all(p.is_file() for p in best.iterdir())
    assert seed_of(run.folder / "history/3/best/c") == 1
