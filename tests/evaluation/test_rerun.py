"""The command that adds seeds is pasted as it stands. Trials train in this process, so no Ray starts."""

import shlex
import shutil

import pytest

import rsic
from rsic.evaluation.rerun import seeds_command
from rsic.evaluation.results_file import read_results
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.store.runs import RunFolder
from tests.helpers import call_rsic, draw_dataset, read_json, tiny_spec


@pytest.fixture
def spec(tmp_path, monkeypatch, no_ray):
    monkeypatch.chdir(tmp_path)
    draw_dataset(tmp_path / "scenes", 20)
    return tiny_spec("scenes", loss=["pce", "tce"], epochs=1)


def paste(command):
    program, *arguments = shlex.split(command)
    done = call_rsic(*arguments)
    assert (program, done.exit_code) == ("rsic", 0), done.stderr
    return done


def test_the_command_adds_seeds_reuses_the_trials_and_gives_a_verdict(spec, tmp_path):
    store = tmp_path / "it's a store"
    command = rsic.run(spec, store, fresh=True)["add_seeds"]
    said = call_rsic("evaluate", "tiny", "--store", store, "--set", "beam_width=2").stdout
    assert f"{command} && rsic evaluate tiny --store {shlex.quote(str(store))} --set beam_width=2\n" in said
    assert paste(f"{command} --dry-run").stdout.count("reuse") == 2
    done = paste(command)
    results = read_json(store / "runs/tiny/results.json")
    (test,) = (row["against_control"]["test"] for row in results["ranking"] if row["against_control"])
    assert test["verdict"] in done.stdout and results["add_seeds"] is None and "no effect" not in done.stderr
    assert len(results["trials"]) == len(list(store.glob("trials/*"))) == 6


def test_several_datasets_get_their_seeds_from_one_command(spec, tmp_path):
    shutil.copytree("scenes", "others")
    rsic.run(spec | {"dataset": {"a": "scenes", "b": {"dataset": "others", "text": "raw"}}})
    command = read_json(tmp_path / "rsic-store/runs/tiny.b/results.json")["add_seeds"]
    assert command == "rsic run tiny --set 'seed=[0, 1, 2]'"
    said = paste(f"{command} --dry-run").stdout
    assert said.count("reuse") == 4 and "tiny.a: 6 trials" in said and "tiny.b: 6 trials" in said


def test_a_search_gets_seeds_at_its_best_point(spec, tmp_path):
    results, folder = rsic.run(spec | {"gamma": 0.25}), RunFolder(open_store("rsic-store"), "tiny")
    results["spec"] = load_spec(spec | {"gamma": {"uniform": [0, 0.5]}, "budget": {"trials": 3}}).model_dump()
    folder.write_results(results | {"draws": [{"gamma": 0.4}, {"gamma": 0.25}]})
    said = paste(f"{seeds_command(folder, read_results(folder))} --dry-run").stdout
    assert "tiny: 6 trials on" in said and said.count("reuse") == 2


def test_a_name_that_is_no_file_and_no_run_is_refused(tmp_path):
    (tmp_path / "runs/tiny").mkdir(parents=True)
    for name, said in (("tin", 'Did you mean "tiny"'), ("tiny", "never began")):
        done = call_rsic("run", name, "--store", tmp_path)
        assert done.exit_code == 2 and said in done.stderr
