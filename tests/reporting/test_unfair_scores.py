"""No format gives a verdict from one seed or the score of a stopped trial, even where the stored results have them."""

import csv
import io
import re

import pytest

import rsic
from rsic.reporting import figures
from rsic.reporting.contents import report_of_run
from rsic.store import open_store
from rsic.store.runs import RunFolder
from tests.helpers import call_rsic, read_json, write_json

FORMS = ("html", "md", "csv", "tex")
PARTIAL = 9.876


def stop(results, row):
    """As release 0.1.0 stored a stopped configuration: with scores, here the highest."""
    (trial,) = (trial for trial in results["trials"] if trial["id"] in row["trials"])
    trial |= {"epochs": 2, "best_epoch": 2, "history": [trial["history"][0] | {"val_cider": PARTIAL}] * 2}
    for entry in (row, trial):
        entry["status"], entry["val"]["cider"], entry["test"]["cider"] = "stopped", PARTIAL, PARTIAL
    row["against_control"] = {"reason": "stopped early"}


@pytest.fixture
def released(store):
    """`store` as release 0.1.0 wrote it: gamma 0.3 was stopped, and one seed has given gamma 0.1 a verdict."""
    results = read_json(file := store / "runs/tiny/results.json")
    del results["add_seeds"]
    results["ranking"].sort(key=lambda row: [0.1, None, 0.3].index(row["config"]["gamma"]))
    results["best"]["trial"] = results["ranking"][0]["trials"][0]
    for row in results["ranking"][:2]:
        test = {"difference": 0.321, "interval": [0.123, 0.519], "p_value": 0.004, "corrected_p_value": 0.008}
        test["verdict"] = "better"
        row["against_control"] = {"control": row["against_control"]["control"], "val": test, "test": test}
    for row in results["ranking"][4:]:
        stop(results, row)
    write_json(file, results)
    (store / "runs/tiny/status.json").unlink()
    return store


@pytest.mark.parametrize("form", FORMS)
def test_one_seed_gives_the_gap_and_the_command_in_every_format(released, form):
    before = (released / "runs/tiny/results.json").read_bytes()
    text = rsic.report("tiny", released, form).replace("&#39;", "'")
    assert "0.321" in text and "one seed" in text
    assert f"rsic run tiny --store {released} --set 'seed=[0, 1, 2]'" in text
    assert not re.search(r"(?<!no )better|corrected|\+0\.519|,0\.008,", text)
    assert (released / "runs/tiny/results.json").read_bytes() == before


@pytest.mark.parametrize("form", FORMS)
def test_a_stopped_trial_is_named_with_no_score_in_every_format(released, form):
    text = rsic.report("tiny", released, form)
    assert f"{PARTIAL}" not in re.sub(r"<h2>Learning curves.*?</section>", "", text, flags=re.DOTALL)
    if form == "csv":
        rows = [row for row in csv.DictReader(io.StringIO(text)) if row["status"] == "stopped"]
        assert [(row["rank"], row["stopped_at_epoch"], row["test_bleu4"]) for row in rows] == [("", "2", "")] * 2
    else:
        assert text.count("stopped at epoch 2") >= 2 and "stopping=none" in text
        assert form == "tex" or "Chosen among 4 finished configurations" in text


def test_charts_of_scores_leave_a_stopped_trial_out_and_its_curve_stays(released):
    (view,) = report_of_run(RunFolder(open_store(released), "tiny")).views
    assert [len(line.marks) for chart in figures.against_gamma(view).charts for line in chart.series] == [2] * 4
    assert figures.heat_map(view)["columns"] == ["pce", "tce 0.1"]
    assert len(figures.curves_of_run(view).charts[0].series) == 6
    view.results.spec["gamma"] = {"uniform": [0, 0.5]}
    assert [mark.x for mark in figures.against_ranges(view).charts[0].series[1].marks] == [0.1, 0.1]


def test_a_stopped_trial_leads_neither_the_status_nor_a_live_page(released):
    results = read_json(file := released / "runs/tiny/results.json")
    write_json(file, results | {"status": "running", "best": None})
    best = max(e["val_cider"] for t in results["trials"] if t["status"] == "complete" for e in t["history"])
    assert rsic.status("tiny", released)["leader"]["val_cider"] == best
    said = call_rsic("status", "tiny", "--store", released).stdout
    assert f"{PARTIAL}" not in said and len(re.findall(r"stopped +2/4", said)) == 2
    live = rsic.report("tiny", released, "md")
    assert "It leads so far" in live and f"{PARTIAL}" not in live and live.count("stopped at epoch 2") == 2


def test_a_control_whose_rivals_were_stopped_says_how_to_finish_them(released):
    results = read_json(file := released / "runs/tiny/results.json")
    for row in results["ranking"][:2]:
        stop(results, row)
    write_json(file, results)
    opening = rsic.report("tiny", released, "md").partition("|")[0]
    assert "The pce control ranks first" in opening and r"--set early\_stopping=none" in opening


@pytest.mark.parametrize("form", FORMS)
def test_every_format_tells_of_cut_captions_groups_and_brackets(store, form):
    assert "were cut" not in rsic.report("tiny", store, form)
    results = read_json(file := store / "runs/tiny/results.json")
    results["baselines"][0]["caption"] = "a road -lrb- wet -rrb-"
    write_json(file, results | {"cut_captions": {"max_words": 9, "training": 7, "of": 160}, "groups": {"test": 3}})
    text = rsic.report("tiny", store, form)
    assert "Captions were cut to 9 words, which lowers the scores: 7 of 160" in text and "a road (wet)" in text
    assert form == "csv" or "intervals over 3 groups of related images" in text
