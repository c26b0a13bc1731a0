import json

import pytest

import rsic
from rsic.errors import InputError
from rsic.store import open_store
from rsic.store.lease import Lease
from tests.helpers import call_rsic, run_rsic


def test_the_commands_show_a_run_with_neither_ray_nor_torch(store):
    shown = call_rsic("status", "tiny", "--store", store).stdout
    assert shown.startswith("tiny: complete") and "Trials: 2 complete" in shown and "scst=beam" in shown
    assert "The run is complete. Best: retrieval" in call_rsic("status", store / "runs/tiny", "--log").stdout
    assert call_rsic("runs", "--store", store).stdout.splitlines()[-1].split()[:5:4] == ["tiny", "complete"]
    done = run_rsic("runs", "--json", "--store", store, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert json.loads(done.stdout) == rsic.runs(store) and "typer" in imported and not imported & {"ray", "torch"}


def test_results_alone_give_the_same_trials(store):
    whole = rsic.status("tiny", store)
    (store / "runs/tiny/status.json").unlink()
    alone = rsic.status("tiny", store)
    assert sorted(alone["trials"], key=lambda t: t["id"]) == sorted(whole["trials"], key=lambda t: t["id"])
    assert alone["best"] == whole["best"]


@pytest.mark.parametrize("name", ["tiny", "not-yet-stored"])
def test_what_a_run_waits_for_is_its_stage(store, name):
    with Lease(open_store(store), name, print) as lease:
        lease.take()
        before = rsic.status(name, store)["stage"]
        lease.announce("Waiting for a node with 1 GPU")
        assert "Now: Waiting for a node with 1 GPU" in call_rsic("status", name, "--store", store).stdout
        lease.announce(None)
        assert rsic.status(name, store)["stage"] == before


def test_a_damaged_run_hides_no_other(store):
    (store / "runs/cut").mkdir()
    (store / "runs/cut/results.json").write_text("{")
    assert [(run["name"], run["status"]) for run in rsic.runs(store)] == [("cut", "unreadable"), ("tiny", "complete")]


@pytest.mark.parametrize("name", ["..", "../store", "tiny/../..", "/etc", "", "tin"])
def test_a_name_cannot_leave_its_folder(finished, store, name):
    with pytest.raises(InputError, match='Did you mean "tiny"' if name == "tin" else "not a run's folder"):
        rsic.status(name, store)
    if name != "tin":
        for command in (rsic.run, rsic.run_night):
            with pytest.raises(InputError, match="must start with a letter" if name else "at least 1 character"):
                command(finished[0], store, {"name": name})
