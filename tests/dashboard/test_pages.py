"""The list of runs, the comparison of two, and the nightly trend, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

import rsic
from rsic.nightly.records import NightlyRecords
from rsic.nightly.regressions import BEST
from rsic.store import open_store
from rsic.store.lease import Lease
from tests.dashboard.serving import ask, serving
from tests.helpers import read_json, write_json

SOON = {"timeout": 20_000}


@pytest.fixture(autouse=True)
def closed_afterwards(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.faults.clear()
    yield
    page.goto("about:blank")


@pytest.fixture
def running(own_paper):
    """`main` as it was in its second epoch. The fixture is a function that stores another progress."""
    results, status = (read_json(own_paper / f"runs/main/{name}.json") for name in ("results", "status"))
    write_json(own_paper / "runs/main/results.json", results | {"status": "running", "best": None})
    # The useless loss has the best single seed, and tce the best mean.
    for row, best in zip(status["trials"], (2.0, 3.0, 4.0, 0.0, None), strict=True):
        row.update(status="running" if best is not None else "waiting", best=best, epochs=int(best is not None))

    def advance(share):
        progress = {"share": share, "seconds_left": 600 * (1 - share)}
        write_json(own_paper / "runs/main/status.json", status | {"progress": progress})

    with Lease(open_store(own_paper), "main", print) as lease:
        lease.take()
        advance(0.25)
        yield advance


def test_runs_on_s3_are_listed_by_dataset_and_two_are_compared(page, paper, s3):
    local, bucket = open_store(paper.store), open_store(s3)
    for name in (name for name in local.names("runs") if name.endswith(".json") and "/best/" not in name):
        bucket.write(f"runs/{name}", local.read(f"runs/{name}"))
    with serving(s3) as url:
        page.goto(url)
        tables = [sorted(table.locator("tbody a").all_inner_texts()) for table in page.locator("table").all()]
        assert sorted(tables) == [["main", "soft"], ["other"]]
        row, best = page.locator("tr:has(#open-soft)").inner_text(), paper.soft["ranking"][0]
        assert all(f"{best[split]['cider']:.3f}" in row for split in ("val", "test")) and str(paper.scenes) in row
        assert "mean of 3 seeds" in row and "seed=" not in row
        for name in ("main", "soft"):
            page.get_by_label(f"Compare {name}").check()
        page.get_by_role("button", name="Compare").click()
        side = page.locator(".sides div:has-text('main') select")
        side.select_option("lstm tiny_backbone tce gamma=0.1")
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#settings")).to_contain_text(re.compile(r"model\s*soft\s*lstm"))

        found = rsic.compare("soft", "main:tce", store=paper.store)
        assert f"{found['differences']['cider']['difference']:+.3f} CIDEr" in page.inner_text(".summary")
        assert sorted(page.locator("figure").first.locator(".label text").all_text_contents()) == ["A", "B"]
        cases = page.locator("section:has-text('Where B gains most') .case").all_inner_texts()
        gaps = [float(b) - float(a) for a, b in (re.findall(r"CIDEr (\S+)", case) for case in cases)]
        assert gaps and min(gaps) >= 0 and gaps == pytest.approx(sorted(gaps, reverse=True), abs=0.02)
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390 and page.faults == []


def test_a_comparison_that_cannot_be_made_says_why_and_reads_no_other_store(paper):
    with serving(paper.store) as url:
        code, text = ask(f"{url}&run=main&run=other", "/compare")
        assert code == 400 and "different references" in text and "Choose two runs" in ask(url, "/compare")[1]
        assert ask(f"{url}&run=main&run={paper.store}/runs/soft", "/compare")[0] == 404
        assert "tce gamma=0.1</option>" in ask(f"{url}&run=main", "/compare")[1]


def test_a_live_run_has_one_leader_and_its_progress_in_the_list_and_on_its_page(page, own_paper, running):
    with serving(own_paper) as url:
        page.goto(url)
        row, said = page.locator("tr:has(#open-main)"), "25% of the training is done, and about 8 min is left"
        expect(row).to_contain_text(re.compile(rf"{said}.*tce gamma=0\.1\s*2\.500", re.DOTALL))
        page.get_by_label("Compare soft").check()
        running(0.5)
        expect(row).to_contain_text("50%", **SOON)
        expect(page.get_by_label("Compare soft")).to_be_checked()
        expect(page.get_by_label("Compare soft")).to_be_focused()
        page.get_by_role("link", name="main").click()
        expect(page.locator(".summary")).to_contain_text(re.compile(r"tce gamma=0\.1\s.*2\.500", re.DOTALL))

        page.get_by_role("button", name="status").focus()
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.summary h2'))")
        expect(page.locator("#paused")).to_be_visible()
        running(0.75)
        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator(".progress")).to_contain_text("75%", **SOON)
        expect(page.locator("#paused")).to_be_hidden()
        expect(page.get_by_role("button", name="status")).to_be_focused()


def nightly_record(run, ciders, commit, verdicts):
    measures = {"val_cider": ciders, "seconds": {}, "wall_seconds": 1.0, "seeds": 3, "signature": "a|b|references:c"}
    record = {
        "format": 1,
        "name": "bench",
        "run": run,
        "started": "2027-01-01T00:00:00",
        "ended": "2027-01-01T01:00:00",
    }
    record |= {"verdict": "regressed" if verdicts else "passed", "baseline": None, "add_seeds": None, "speed": []}
    record |= {"quality": [{"label": label, "verdict": verdict} for label, verdict in verdicts.items()]}
    record |= {"reasons": ["the best configuration is now much worse than it was. " * 3] * bool(verdicts), "notes": []}
    hardware = {"processors": ["A Processor With A Long Name 9000 128-Core"]}
    return record | {"measures": measures, "hardware": hardware, "commit": commit, "versions": {"torch": "2.9"}}


def test_nightly_runs_are_grouped_and_their_trend_marks_a_worse_winner_and_says_what_changed(page, own_paper):
    records = NightlyRecords(open_store(own_paper), "bench")
    records.add(first := nightly_record("main", {"tce": 3.0, "pce": 2.0}, "aaa", {}))
    records.accept(first)
    records.add(nightly_record("soft", {"pce": 2.0}, "bbb", {"pce": "no clear change", BEST: "regressed"}))
    with serving(own_paper) as url:
        page.goto(url)
        assert page.locator("td[data-title=verdict]").all_inner_texts() == ["regressed", "passed"]
        assert page.locator("#open-main").count() == 1
        page.set_viewport_size({"width": 390, "height": 800})
        page.get_by_role("link", name="trend").click()
        best = page.locator("figure").first
        expect(best).to_contain_text("each run's best configuration")
        assert [best.locator(f"g.{kind}").count() for kind in ("regressed", "passed")] == [1, 0]
        changes = " ".join(page.inner_text("#changes").split())
        assert "commit aaa bbb" in changes and "epochs [2] [1]" in changes and "torch" not in changes
        cells = [cell.bounding_box() for cell in page.locator("#nightly td").all()]
        assert all(cell["width"] > 300 and cell["x"] + cell["width"] <= 390 for cell in cells)
        page.get_by_role("link", name="soft").click()
        expect(page.locator(".summary")).to_be_visible()
