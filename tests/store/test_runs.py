import pytest

from rsic.store.runs import open_run_store
from tests.helpers import call_rsic, tiny_spec, write_spec


@pytest.fixture
def run(tmp_path):
    (folder := tmp_path / "store/runs/tiny").mkdir(parents=True)
    (folder / "results.json").write_text("{}")
    return folder


@pytest.mark.parametrize(("place", "said"), [("", "Give its store"), ("results.json", "is a file")])
@pytest.mark.parametrize(
    "command",
    [
        "runs",
        "dashboard",
        "prune",
        "report a",
        "status a",
        "evaluate a",
        "upload .",
        "fetch spec.yaml",
        "run spec.yaml --dry-run",
    ],
)
def test_what_is_no_store_is_refused(run, tmp_path, monkeypatch, command, place, said):
    monkeypatch.chdir(tmp_path)
    write_spec(tmp_path, tiny_spec("scenes"))
    done = call_rsic(*command.split(), "--store", run / place)
    assert done.exit_code == 2 and said in done.stderr


def test_a_store_with_runs_may_lie_anywhere(run):
    (run / "runs").mkdir()
    (run / "runs/other").mkdir()
    assert open_run_store(run).address() == str(run)
