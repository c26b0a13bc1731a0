import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rsic
from rsic.progress import Progress
from rsic.store import lease, open_store
from tests.helpers import finished_run, read_json, tiny_spec, write_json


class Threads(Progress):
    def counted(self, *_):
        self.extracting = torch.get_num_threads()

    def trials(self, rows, epoch=None):
        self.training = torch.get_num_threads()


@pytest.mark.parametrize(
    ("settings", "threads"), [({}, (1, 1)), ({"cpus": 2}, (2, 2)), ({"cpus": 3, "cpus_per_trial": 2}, (3, 2))], ids=str
)
def test_train_keeps_to_its_cores_and_gives_the_caller_its_own_setting_back(own_scenes, tmp_path, settings, threads):
    rsic.train(tiny_spec(own_scenes, epochs=1, **settings), tmp_path, progress=(seen := Threads()))
    assert (seen.extracting, seen.training, torch.get_num_threads()) == (*threads, 1)


def test_train_refuses_more_cores_than_it_may_use_and_says_when_it_has_no_gpu(own_scenes, tmp_path, caplog):
    with pytest.raises(rsic.InputError, match="cpus_per_trial is 4, and cpus allows 1"):
        rsic.train(tiny_spec(own_scenes, cpus=1, cpus_per_trial=4), tmp_path)
    rsic.train(tiny_spec(own_scenes, epochs=1, gpus_per_trial=1), tmp_path)
    assert ("trains on the CPU" in caplog.text) != torch.cuda.is_available()


def test_train_shows_its_progress_on_standard_error(own_scenes, tmp_path, capsys):
    trial = rsic.train(tiny_spec(own_scenes, epochs=2), tmp_path)
    out, err = capsys.readouterr()
    assert out == "" and "Extracting features: 20/20 images" in err
    assert f"epoch 1/2, loss {trial['history'][0]['loss']:.3f}" in err and "epoch 2/2" in err


class Watcher(Progress):
    """Calls `action` after each epoch."""

    def __init__(self, action=lambda epoch: None):
        self.action, self.epochs, self.said, self.waits = action, [], [], threading.Event()

    def stage(self, text):
        self.said.append(text)
        if text.startswith("Waiting"):
            self.waits.set()

    note = stage

    def trials(self, rows, epoch=None):
        if epoch:
            self.epochs.append(rows()[0]["epochs"])
            self.action(self.epochs[-1])


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RETRY_SECONDS", (0.02, 0.05))
    return tmp_path / "store"


def test_a_prune_is_refused_while_train_works_and_the_run_of_its_name_stays(own_scenes, store):
    def prune(epoch):
        with pytest.raises(rsic.InputError, match=r"in use by rsic\.train"):
            rsic.prune(store)
        assert [run["status"] for run in rsic.runs(store)] == ["complete"]

    finished_run(tiny_spec(own_scenes, epochs=1), store)
    before = {file: file.read_bytes() for file in store.glob("runs/tiny/**/*.json")}
    rsic.train(tiny_spec(own_scenes, epochs=2), store, progress=(watcher := Watcher(prune)))
    assert watcher.epochs == [1, 2] and rsic.prune(store) == {}
    assert {file: file.read_bytes() for file in store.glob("runs/tiny/**/*.json")} == before


def test_train_waits_for_a_prune(own_scenes, store):
    with ThreadPoolExecutor() as pool, lease.Lease(open_store(store), lease.PRUNING, print) as pruning:
        pruning.take()
        training = pool.submit(rsic.train, tiny_spec(own_scenes, epochs=1), store, progress=(watcher := Watcher()))
        assert watcher.waits.wait(60) and not (store / "features").exists()
    assert training.result()["epochs"] == 1 and "Waiting for rsic prune" in watcher.said


@pytest.mark.parametrize("second", ["train", "run"])
def test_a_second_train_or_a_sweep_waits_for_the_same_trial_and_reuses_it(own_scenes, store, second):
    spec, waiter, later = tiny_spec(own_scenes), Watcher(), []

    def start_the_second(epoch):
        if epoch == 1:
            later.append(pool.submit(getattr(rsic, second), spec, store, progress=waiter))
            assert waiter.waits.wait(60)

    with ThreadPoolExecutor() as pool:
        first = rsic.train(spec, store, progress=Watcher(start_the_second))
    trial = later[0].result() if second == "train" else later[0].result()["trials"][0]
    assert waiter.epochs == [] and trial["history"] == first["history"]
    assert any(text.startswith("Waiting for rsic.train, which") for text in waiter.said)


@pytest.mark.parametrize(("lost", "epochs"), [("state", 2), ("best", 2), ("best", 3)])
def test_a_trial_that_has_lost_its_weights_trains_again(own_scenes, store, tmp_path, lost, epochs):
    def stop(epoch):
        if epoch == epochs:
            raise KeyboardInterrupt

    whole = rsic.train(spec := tiny_spec(own_scenes), tmp_path / "undisturbed")
    with pytest.raises(KeyboardInterrupt):
        rsic.train(spec, store, progress=Watcher(stop))
    next(store.glob(f"trials/*/{lost}-*")).unlink()
    for captions in tmp_path.glob("undisturbed/trials/*/captions-*"):
        (store / "trials" / whole["id"] / captions.name).write_text('{"format": 1, "captions": ["old", "old"]}')
    again = rsic.train(spec, store, progress=(watcher := Watcher()))
    assert watcher.epochs == [1, 2, 3] and any("trains again from the start" in text for text in watcher.said)
    assert (again["predictions"], again["val"]) == (whole["predictions"], whole["val"])


def test_a_complete_trial_needs_no_checkpoint(own_scenes, store):
    first = rsic.train(spec := tiny_spec(own_scenes), store)
    next(store.glob("trials/*/state-*")).unlink()
    assert rsic.train(spec, store) == first


def test_a_run_keeps_its_damaged_results_in_its_history(own_scenes, tmp_path):
    results = finished_run(spec := tiny_spec(own_scenes, epochs=1), tmp_path)
    write_json(tmp_path / "runs/tiny/results.json", results | {"ranking": [{}]})
    assert finished_run(spec, tmp_path)["ranking"] == results["ranking"]
    assert read_json(tmp_path / "runs/tiny/history/1/results.json.damaged")["ranking"] == [{}]
    assert rsic.verify(tmp_path / "runs/tiny/history/1")["ok"], "its model is there too"


def test_a_trial_that_lost_its_weights_and_cannot_start_has_no_epochs(own_scenes, tmp_path, monkeypatch):
    trial = rsic.train(spec := tiny_spec(own_scenes, epochs=1), tmp_path)
    (tmp_path / "trials" / trial["id"] / "best-1.safetensors").unlink()
    monkeypatch.setattr("rsic.training.jobs.Training.resume", lambda *_: 1 / 0)
    (failed,) = finished_run(spec, tmp_path)["trials"]
    assert (failed["status"], failed["epochs"]) == ("failed", 0) and "evaluation failed" not in failed["error"]
