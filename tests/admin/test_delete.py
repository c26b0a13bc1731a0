import shutil

import pytest
from typer.testing import CliRunner

import rsic
from rsic.cli.main import app
from rsic.store import open_store
from rsic.store.lease import Lease
from tests.helpers import call_rsic, finished_run, tiny_spec


@pytest.fixture(scope="module")
def stored(twenty_scenes, tmp_path_factory):
    """`a` and `ab` share a trial, and `both` has two datasets."""
    store, spec = tmp_path_factory.mktemp("stored"), tiny_spec(twenty_scenes, epochs=1)
    finished_run(spec | {"name": "a", "seed": [0, 1]}, store)
    finished_run(spec | {"name": "ab"}, store)
    finished_run(spec | {"name": "both", "dataset": dict.fromkeys("xy", str(twenty_scenes))}, store)
    return store


@pytest.fixture
def store(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "store")


def size_of(*folders):
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


def names_in(store):
    return {run["name"] for run in rsic.runs(store)}


def test_runs_shows_each_dataset_and_size(stored, twenty_scenes):
    run = next(run for run in rsic.runs(stored) if run["name"] == "a")
    assert (run["bytes"], run["trial_bytes"]) == (size_of(stored / "runs/a"), size_of(stored / "trials"))
    line = next(line for line in call_rsic("runs", "--store", stored).stdout.splitlines() if line.startswith("a "))
    assert twenty_scenes.name in line and f"{(run['bytes'] + run['trial_bytes']) / 1000:,.1f} kB" in line


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("\n", 1), ("", 2)])
def test_it_asks_first(store, answer, status):
    done = CliRunner().invoke(app, ["delete", "a", "--store", str(store)], input=answer)
    assert done.exit_code == status and "Delete a (" in done.stderr and (store / "runs/a").exists() == bool(status)
    assert ("--yes" in done.stderr) == (status == 2)


def test_other_runs_stay_whole_and_prune_frees_what_only_it_used(store, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    (store / "runs/a/linked").symlink_to(tmp_path / "mine")
    assert call_rsic("delete", store / "runs/a", "--yes").exit_code == 0
    assert names_in(store) == {"ab", "both", "both.x", "both.y"} and (tmp_path / "mine/notes.txt").exists()
    assert rsic.prune(store)["trials"]["files"] and len(list((store / "trials").iterdir())) == 1
    assert rsic.verify(store)["ok"] and rsic.evaluate("ab", store)["ranking"][0]["test"]


def test_a_run_on_several_datasets_goes_as_a_whole(store):
    with pytest.raises(rsic.InputError, match=r"both\.x is one dataset of the run both"):
        rsic.delete("both.x", store)
    assert rsic.delete("both", store)["runs"] == ["both", "both.y", "both.x"] and names_in(store) == {"a", "ab"}


def test_a_running_or_unknown_run_is_refused_and_a_damaged_one_is_deleted(store):
    with Lease(open_store(store), "a", print) as lease, pytest.raises(rsic.InputError, match="a is running"):
        lease.take()
        rsic.delete("a", store)
    for name in ("bot", "..", "", store, store / "runs", store / "runs/a/best"):
        assert call_rsic("delete", name, "--store", store, "--yes").exit_code == 2
    (store / "runs/a/results.json").write_text("{")
    assert rsic.delete("a", store)["runs"] == ["a"] and len(names_in(store)) == 4


def test_on_s3(stored, s3):
    bucket, source = open_store(s3), open_store(stored)
    for name in (name for name in source.names("") if name.startswith(("runs/a/", "runs/ab/"))):
        bucket.write(name, source.read(name))
    assert rsic.delete("a", s3)["bytes"] == size_of(stored / "runs/a")
    assert bucket.names("") == [f"runs/ab/{name}" for name in source.names("runs/ab")]
