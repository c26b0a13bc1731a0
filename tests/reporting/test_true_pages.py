"""A page says what happened, and can be read on a phone and on paper."""

import re
import shlex

import pytest

import rsic
from rsic.progress import Progress
from rsic.reporting import figures
from rsic.reporting.charts import STYLES
from rsic.reporting.contents import report_of_run
from rsic.store import open_store
from rsic.store.runs import RunFolder
from tests.helpers import OWN, call_rsic, finished_run, read_json, tiny_spec, without_ray, write_json


def opened(page, store, name, width=1280):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((store / f"runs/{name}/report.html").as_uri())
    return page


def view_of(store):
    return report_of_run(RunFolder(open_store(store), "tiny")).views[0]


def test_a_search_that_pce_wins_marks_no_other_as_the_best_and_explains_its_rival(store):
    results = read_json(file := store / "runs/tiny/results.json")
    results["ranking"].sort(key=lambda row: (row["config"]["loss"], row["config"]["model"] == "soft"))
    results["ranking"].insert(1, results["ranking"].pop())
    results["spec"]["gamma"], results["draws"] = {"uniform": [0, 0.5]}, [{"gamma": 0.1}, {"gamma": 0.3}]
    write_json(file, results)
    figure, winner = figures.against_ranges(view := view_of(store)), "lstm tiny_backbone pce"
    best, others = figure.charts[0].series
    assert (best.label, {y for _, y in best.line}, best.marks) == (f"best: {winner}", {view.chosen.merit}, ())
    assert {mark.kind for mark in others.marks} == {"dot"} and "ring" not in figure.note
    summary = rsic.report("tiny", store, "md").partition("|")[0]
    assert re.search(r"The best that is tested against it, lstm \S+ tce \S+ \(rank 4\)", summary)
    assert "The configurations that rank between the two have another control" in summary


def test_an_interrupted_search_says_so_counts_only_what_finished_and_gives_a_command_that_resumes(own_scenes, tmp_path):
    class Interrupting(Progress):
        def trials(self, rows, epoch=None):
            if sum(row["status"] == "complete" for row in rows()) == 2 and epoch and epoch.endswith("running"):
                raise KeyboardInterrupt

    spec = tiny_spec(own_scenes, loss="tce", gamma={"uniform": [0, 0.5]}, budget={"trials": 4}, early_stopping="none")
    with without_ray(), pytest.raises(KeyboardInterrupt):
        rsic.run(spec, tmp_path / "store", progress=Interrupting())
    page = (tmp_path / "store/runs/tiny/report.html").read_text()
    for text in (page, rsic.report("tiny", tmp_path / "store", "md")):
        assert "was interrupted" in text and "It leads the 2 finished configurations" in text and "Chosen" not in text
    assert 'class="tag interrupted"' in page
    with without_ray():
        done = call_rsic(*shlex.split(re.search(r'class="command">(.*?)<', page)[1])[1:])
    assert done.exit_code == 0 and "Chosen among 4 configurations" in rsic.report("tiny", tmp_path / "store", "md")


def test_a_failed_trial_is_not_counted_and_is_no_interruption(own_scenes, tmp_path):
    spec = tiny_spec(own_scenes, loss=["pce", "nce", f"{OWN}:unsound"], loss_args={"fault": "raise"}, epochs=1)
    finished_run(spec, tmp_path)
    text = rsic.report("tiny", tmp_path, "md")
    assert "the 2 finished configurations" in text and "2 complete, 1 failed" in text and "interrupted" not in text


def test_when_consensus_wins_the_summary_still_has_the_test_of_the_losses(paper, own_paper):
    include = [{"model": "consensus"}, {"loss": "tce", "gamma": 0}]
    results = finished_run(paper.spec | {"control": None, "include": include}, own_paper)
    tce = next(row for row in results["ranking"] if row["config"]["gamma"] == 0.1)
    low, high = tce["against_control"]["test"]["interval"]
    summary, _, rest = rsic.report("main", own_paper, "md").partition("|")
    assert results["ranking"][0]["config"]["model"] == "consensus"
    assert re.search(r"that has a control, lstm \S+ tce gamma=0.1 .* the pce control", summary)
    assert (
        f"{low:+.3f} to {high:+.3f}" in summary
        and f"tce gamma=0.0 | {tce['against_control']['test']['difference']:+.3f} | {low:+.3f} to" in rest
    )


def test_the_page_names_each_gaps_control_the_worst_group_and_the_files_that_it_needs(page, paper):
    opened(page, paper.store, "main")
    assert page.locator("#d1-tests tbody td.name").all_inner_texts() == ["lstm tiny_backbone tce gamma=0.1"] * 3
    groups = [each["group"] for each in paper.main["ranking"][0]["by_group"]["test"]]
    assert page.locator("#d1-groups tbody th").all_inner_texts() == groups
    assert page.locator(".needed li").all_inner_texts() == [
        str(OWN),
        str(paper.scenes),
        paper.spec["outside"]["BLIP_2"],
    ]
    assert page.faults == []


def test_the_worst_images_have_their_likeliest_words_and_attention_maps_with_a_scale(page, paper):
    examples, worst = (
        read_json(paper.store / "runs/soft/examples.json"),
        opened(page, paper.store, "soft").locator(".worst"),
    )
    for case, steps, shown in zip(
        examples["worst"], examples["explained"][0]["worst"], worst.locator(".explained").all(), strict=True
    ):
        assert case["image"] in shown.inner_text() and shown.locator(".attention").count() == len(steps)
        assert " ".join(shown.locator(".steps b").all_inner_texts()).startswith(case["caption"])
        assert shown.locator(".scale span").all_inner_texts() == ["0", f"{max(max(s['attention']) for s in steps):.2f}"]


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (700, "print")])
def test_a_configuration_has_one_colour_and_dash_and_a_legible_label_at_its_line(page, swept, width, media):
    opened(page, swept[1], "tiny", width).emulate_media(media=media)
    lines = page.eval_on_selector_all(
        ".series:has(polyline)[color]",
        "all => all.map(g => [g.firstChild.textContent, g.getAttribute('color'), "
        "g.querySelector('polyline').getAttribute('stroke-dasharray')])",
    )
    assert (
        len(lines) == 3 * 6 and [len(set(part)) for part in (map(tuple, lines), *zip(*lines, strict=True))] == [6] * 4
    )
    colours = {name: colour for name, colour, _ in lines}
    marks = page.eval_on_selector_all("g.dot[color]", "all => all.map(g => [g.textContent, g.getAttribute('color')])")
    assert len(marks) == 2 * 6 and all(colours[title.rpartition(": ")[0]] == colour for title, colour in marks)
    chart = page.locator("figure:has-text('Validation CIDEr, greedy')")
    boxes = sorted((text.bounding_box() for text in chart.locator(".label text").all()), key=lambda box: box["y"])
    assert chart.locator(".label").count() == 6 and all(
        box["height"] >= 9 and box["x"] + box["width"] <= width for box in boxes
    )
    assert page.evaluate("document.documentElement.scrollWidth") == width
    hides = "box => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1"
    table = page.locator("#d1-configurations-scroll")
    assert table.evaluate(hides) == (media == "screen") and (
        media == "print" or "overflows" in table.get_attribute("class")
    )
    page.emulate_media(media="screen")


def test_seeds_share_one_line_with_a_band(paper):
    (view,) = report_of_run(RunFolder(open_store(paper.store), "soft")).views
    (line,), seeds = (
        figures.curves_of_run(view).charts[0].series,
        [t["history"][0]["val_cider"] for t in paper.soft["trials"]],
    )
    assert line.line == [(1, pytest.approx(sum(seeds) / 3))] and line.band == [(1, min(seeds), max(seeds))]
    assert len({style.dash for style in STYLES}) == len(STYLES)
