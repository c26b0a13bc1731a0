"""What the last release stored still opens, under the same keys and with the same answers. `write.py` made it."""

import contextlib
import tarfile
from pathlib import Path

import pytest

import rsic
from rsic.errors import InputError
from tests.helpers import read_json

RUNS = ["lstm", "soft", "updown", "retrieval", "consensus"]
METRICS = ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]


@pytest.fixture
def answers(tmp_path):
    """The test runs within a copy of the archive, as its specs have relative paths."""
    with tarfile.open(Path(__file__).with_name("store.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with contextlib.chdir(tmp_path):
        yield read_json(Path("answers.json"))


def computed():
    """A file that is written again, even with the same bytes, has another time."""
    folders = (Path("store", top) for top in ("features", "trials", "indexes", "backbones"))
    return {file: file.stat().st_mtime_ns for folder in folders for file in folder.rglob("*") if file.is_file()}


def scores(trials, split):
    return {(trial["id"], metric): trial[split][metric] for trial in trials for metric in METRICS}


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_model_gives_the_same_captions(answers, name):
    expected = answers["runs"][name]["records"]
    model = rsic.load(f"store/runs/{name}/best", trust_code=True)
    found = model.describe([record["image"] for record in expected], confidence=True)
    for record, then in zip(found, expected, strict=True):
        assert {key: record[key] for key in then} == pytest.approx(then, abs=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_stored_trials_decode_to_the_same_scores_and_a_rerun_computes_nothing(answers, name):
    released, before = answers["runs"][name], computed()
    then = read_json(Path("store/runs", name, "results.json"))
    # With other keys this would train in this process, where `run` would start Ray.
    assert rsic.train(released["spec"], "store")["id"] in [trial["id"] for trial in then["trials"]]
    assert computed() == before

    Path("store/runs", name).rename("aside")  # or the rerun might only repeat its results
    now = rsic.run(released["spec"], "store")
    assert computed() == before and (now["status"], now["best"]) == ("complete", then["best"])
    for split in ("val", "test"):
        assert scores(now["trials"], split) == pytest.approx(scores(then["trials"], split))
    for file in (trial[split] for trial in then["trials"] for split in ("predictions", "val_predictions")):
        assert read_json(Path("store/runs", name, file)) == read_json(Path("aside", file))

    Path("aside").rename("store/runs/released")
    trials = rsic.evaluate("released", "store", released["decoding"])["trials"]
    assert scores(trials, "test") == pytest.approx(scores(released["evaluated"], "test"))


def test_its_runs_are_listed_reported_resumed_and_not_pruned(answers):
    assert [run["status"] for run in rsic.runs("store")] == ["complete"] * (len(RUNS) + 1)
    assert rsic.prune("store") == {}
    before, cider = computed(), rsic.status("lstm", "store")["best"]["val_cider"]
    assert f"{cider:.3f}" in rsic.report("lstm", "store", format="md")
    assert rsic.run(answers["runs"]["lstm"]["spec"], "store")["ranking"][0]["val"]["cider"] == pytest.approx(cider)
    assert computed() == before


def test_its_nightly_ledger_is_checked_accepted_and_added_to(answers):
    spec = answers["nightly"]
    released = rsic.check_nights(spec, "store", hours=999_999)
    assert (released["verdict"], rsic.accept_night(spec, "store")["run"]) == ("passed", released["run"])
    with pytest.raises(InputError, match="gone"):
        rsic.run_night(spec, "store", {"dataset": "gone"})
    page = Path("store/nightly/regions/trend.html").read_text()
    assert f'<td>{released["run"]}<td class="passed">' in page and '<td class="incomplete">' in page


@pytest.mark.soak  # it starts Ray
def test_a_new_nightly_run_is_judged_against_its_baseline(answers):
    baseline = rsic.check_nights(answers["nightly"], "store", hours=999_999)
    night = rsic.run_night(answers["nightly"], "store")
    assert night["baseline"] == baseline["run"], night["reasons"]
    assert night["measures"]["val_cider"] == pytest.approx(baseline["measures"]["val_cider"])
    assert [row["difference"] for row in night["quality"]] == pytest.approx([0])
