"""The stored page, in a real browser."""

import copy
import shlex
import shutil
import subprocess
from unittest.mock import ANY

import pytest
import yaml

import rsic
from rsic.spec.expansion import Labels
from rsic.spec.loading import load_spec
from tests.helpers import HOSTILE, read_json, rsic_command, tiny_model_spec, write_json


@pytest.fixture
def opened(page, swept, tmp_path):
    """A copy, far from its store."""
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(shutil.copy(swept[1] / "runs/tiny/report.html", tmp_path / "alone.html").as_uri())
    yield page
    assert page.faults == []


def test_it_opens_on_the_summary(opened, swept):
    ranking, summary = swept[2]["ranking"], opened.locator(".summary")
    assert summary.locator("h2").inner_text() == Labels(row["config"] for row in ranking)(ranking[0]["config"])
    low, high = ranking[0]["intervals"]["test"]["cider"]
    assert f"{ranking[0]['test']['cider']:.3f}\n{low:.3f} to {high:.3f}" in summary.inner_text()
    assert "There is no verdict" in summary.inner_text()
    assert summary.locator("code").inner_text() == swept[2]["add_seeds"]
    assert sum(summary.bounding_box()[key] for key in ("y", "height")) < 800


def test_every_figure_is_drawn_and_nothing_is_fetched(opened):
    asked = []
    opened.on("request", lambda request: asked.append(request.url))
    opened.reload()
    assert [url for url in asked if not url.startswith("data:")] == [opened.url]
    assert opened.locator("section:has-text('Score against gamma') .interval").count() == 2 * 6
    assert opened.locator(".heat td[style]").count() == 6
    assert opened.locator("figure:has-text('Validation cross entropy') polyline").count() == 6
    assert opened.locator("figure:has-text('The loss of one word') polyline").count() == 3
    assert opened.locator(".case img").count() == 2 * (4 + 3)
    assert opened.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert opened.locator(".attention").count() > 10
    assert opened.locator(".steps .word").count() == 3 * opened.locator(".steps li").count()


def test_markup_in_a_caption_stays_text(opened):
    assert opened.locator("script").count() == 1
    assert all(text.startswith(HOSTILE) for text in opened.locator(".case li").all_inner_texts())
    assert f"The constant caption is “{HOSTILE}" in opened.inner_text("main")


def test_the_table_sorts_by_a_column_both_ways(opened, swept):
    table = opened.locator("#d1-configurations")
    column = table.locator("thead th").all_inner_texts().index("BLEU-4") + 1
    scores = sorted(row["test"]["bleu4"] for row in swept[2]["ranking"] + swept[2]["baselines"])
    for expected in (scores[::-1], scores):
        table.get_by_role("button", name="BLEU-4").click()
        cells = table.locator(f"tbody td:nth-child({column})").all()
        assert [float(cell.get_attribute("data-value")) for cell in cells] == expected


def test_a_phone_needs_no_sideways_scrolling(opened):
    opened.set_viewport_size({"width": 360, "height": 700})
    assert opened.evaluate("document.documentElement.scrollWidth") == 360


def test_its_command_runs_the_runs_spec_and_writes_no_file(opened, swept, tmp_path):
    def pasted(rsic):
        command = f"rsic() {{ {rsic}; }}\n{opened.inner_text('pre')}"
        return subprocess.check_output(["sh", "-c", command], cwd=tmp_path, text=True)

    assert load_spec(yaml.safe_load(pasted('cat "$2"'))).model_dump() == swept[2]["spec"]
    said = pasted(shlex.join(rsic_command()) + f' "$@" --dry-run --store {swept[1]}')
    assert said.startswith("tiny: ") and "reuse" in said and not list(tmp_path.glob("*.yaml"))


def test_200_trials_stay_under_10_mb(store):
    results = read_json(file := store / "runs/tiny/results.json")
    for number in range(194):
        row, trial = copy.deepcopy(results["ranking"][5]), copy.deepcopy(results["trials"][5])
        row["config"]["learning_rate"] = trial["config"]["learning_rate"] = 1 + number
        results["ranking"].append(row | {"trials": [str(number)]})
        results["trials"].append(trial | {"id": str(number), "history": trial["history"] * 25, "val": {}})
    write_json(file, results)
    page = rsic.report("tiny", store)
    assert page.count("<polyline") > 600 and "data:image/jpeg" in page and len(page.encode()) < 10_000_000


def test_the_examples_are_the_runs_own(swept):
    spec, store, results = swept
    examples, best = read_json(store / "runs/tiny/examples.json"), results["trials"][0]
    predictions = read_json(store / "runs/tiny" / best["predictions"])
    scores = rsic.score(predictions, spec["dataset"], meteor=False, spice=False, per_image=True)["per_image"]
    assert [case["cider"] for case in examples["worst"]] == pytest.approx(sorted(row["cider"] for row in scores)[:3])
    captioner, case = rsic.load(store / "runs/tiny/best", trust_code=True), examples["drawn"][0]
    (told,) = captioner.describe([f"{spec['dataset']}/{case['image']}"], words=3, nearest=1)
    assert (case["caption"], case["retrieved"]["image"]) == (told["caption"], told["nearest"][0]["image"])
    for ours, theirs in zip(examples["explained"][0]["steps"][0], told["steps"], strict=True):
        assert (ours["word"], ours["probability"]) == (theirs["word"], pytest.approx(theirs["probability"], abs=1e-3))


def test_a_hidden_test_split_stays_out_of_the_report(swept, store):
    rsic.run(swept[0], store, {"test": False})
    page = (store / "runs/tiny/report.html").read_text()
    assert "test split was not scored" in page and "Validation images" in page and "Test CIDEr" not in page
    tested = {case["image"] for case in read_json(store / "runs/tiny/history/1/examples.json")["drawn"]}
    assert not any(f'alt="{name}"' in page for name in tested)
    assert (store / "runs/tiny/history/1/report.html").read_text() == (swept[1] / "runs/tiny/report.html").read_text()


def test_a_search_of_consensus_shows_its_samples_and_what_ranks_them(swept, store):
    spec = tiny_model_spec(swept[0]["dataset"], "consensus", weights={}, ridge={"loguniform": [0.01, 10]}, folds=3)
    rsic.run(spec | {"budget": {"trials": 3}}, store)
    page = rsic.report("tiny", store)
    assert "cross-validated CIDEr against ridge" in page and "no word probabilities" in page


def test_examples_that_fail_cost_the_run_nothing_and_are_tried_again(swept, store, monkeypatch, caplog):
    (store / "runs/tiny/examples.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("rsic.sweep.examples.decode", lambda *_: 1 / 0)
        assert rsic.run(swept[0], store) == swept[2] | {"add_seeds": ANY}
    assert "ZeroDivisionError" in caplog.text and "could not be made" in (store / "runs/tiny/report.html").read_text()
    rsic.run(swept[0], store)
    assert "The worst cases" in (store / "runs/tiny/report.html").read_text()
