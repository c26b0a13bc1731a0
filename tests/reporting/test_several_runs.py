"""One table of several runs and evaluations, its options, and the figures for a paper."""

import csv
import io
import re
import shutil
import subprocess

import pytest
from PIL import Image

import rsic
from rsic.reporting.paper_figures import DPI, INCHES
from tests.helpers import call_rsic, read_json, write_json

RUNS = ["main", "soft", "other"]


def tex_rows(text):
    """By block, each row's cells by its name."""
    blocks = {}
    for line in re.findall(r"(.*) \\tabularnewline", text)[1:]:
        if title := re.search(r"\\textit\{.*/(\w+), ", line):
            rows = blocks[title[1]] = {}
        else:
            name, *cells = line.removeprefix(r"\raggedright ").split(" & ")
            rows[name] = cells
    return blocks


def test_every_format_has_one_table_with_every_run(paper):
    page, markdown, latex, table = (rsic.report(RUNS, paper.store, form) for form in ("html", "md", "tex", "csv"))
    assert (
        page.count('<table class="wide" id="scores"')
        == markdown.count("| --- |\n")
        == latex.count("begin{tabular}")
        == 1
    )
    rows = [row for row in csv.DictReader(io.StringIO(table)) if row["kind"] == "configuration"]
    expected = [(name, row["test"]["cider"]) for name in RUNS for row in getattr(paper, name)["ranking"]]
    assert [(row["run"], float(row["test_cider"])) for row in rows] == expected
    assert all(f"{cider:.3f}" in text for _, cider in expected for text in (page, markdown, latex))
    assert {row["control"] for row in rows} == {"", "main: lstm tiny_backbone tce gamma=0.1"}
    assert markdown.count("baseline: one constant caption") == 2


def test_latex_has_bleu_1_to_4_the_spread_and_each_datasets_best_in_bold(paper):
    text = rsic.report(RUNS, paper.store, "tex", baselines=False)
    assert r"& BLEU-1 & BLEU-2 & BLEU-3 & BLEU-4 & ROUGE-L & CIDEr \tabularnewline" in text
    blocks, soft = tex_rows(text), paper.soft["ranking"][0]
    spread = f"{soft['spread']['test']['bleu2']:.3f}".removeprefix("0")
    assert blocks["scenes"][r"soft: soft tiny\_backbone pce (3 seeds)"][1].endswith(rf"$_{{\pm{spread}}}$")
    for column in zip(*blocks["scenes"].values(), strict=True):
        values = [float(re.search(r"\d\.\d{3}", cell)[0]) for cell in column]
        assert ["textbf" in cell for cell in column] == [value == max(values) for value in values]
    assert len(blocks["scenes"]) == 5 and len(blocks["elsewhere"]) == 1


def test_the_options_choose_the_columns_the_rows_and_their_names(paper):
    names = ["--name", "tce gamma=0.1=TCE (γ=0.1) & co", "--name", "blip_2=BLIP-2"]  # noqa: RUF001
    options = ["--columns", "CIDEr,bleu-4", "--no-baselines", "--booktabs", "--format", "tex", "--store", paper.store]
    text = call_rsic("report", "main:tce", "main:BLIP_2", "soft", *names, *options).stdout
    rows = tex_rows(text)["scenes"]
    assert list(rows) == [r"TCE ($\gamma$=0.1) \& co (2 seeds)", r"soft: soft tiny\_backbone pce (3 seeds)", "BLIP-2"]
    assert "& CIDEr & BLEU-4 " in text and r"\toprule" in text and r"\hline" not in text
    best = csv.DictReader(io.StringIO(rsic.report(RUNS, paper.store, "csv", best=True, baselines=False)))
    assert [row["rank"] for row in best] == ["1", "1", "", "1"]


def test_published_rows_can_be_left_out(store):
    audit = read_json(file := store / "runs/tiny/audit.json")
    write_json(file, audit | {"images": 2_100, "most_repeated": [{"caption": "it is a piece of cropland"}]})
    assert ["Li et al." in rsic.report("tiny", store, "tex", published=on) for on in (True, False)] == [True, False]
    assert "Baseline" in rsic.report("tiny", store, "tex", names={"lstm pce": "Baseline"})


def test_a_cross_dataset_table_is_one_command(paper, own_paper):
    across = rsic.evaluate("other", own_paper, dataset=paper.scenes)
    rsic.evaluate("other", own_paper, {"beam_width": 2})
    done = call_rsic("report", "soft", "other", "--evaluations", "--best", "--no-baselines", "--store", own_paper)
    assert done.stdout.split() == [
        f"{own_paper}/reports/soft+other/report.{end}" for end in ("html", "md", "csv", "tex")
    ]
    blocks = tex_rows(text := (own_paper / "reports/soft+other/report.tex").read_text())
    assert f"{across['ranking'][0]['test']['cider']:.3f}" in blocks["scenes"][r"other: lstm tiny\_backbone pce"][-1]
    assert [name.partition("pce, ")[2][:12] for name in blocks["elsewhere"]] == ["greedy decod", "beam width 2"]
    renamed = rsic.report("other", own_paper, "md", evaluations=True, names={"pce": "Ours"})
    assert renamed.count("1. Ours") == 3 and "Ours, beam width 2" in renamed
    assert "other was trained and ranked on another dataset" in text
    assert f"{across['ranking'][0]['test']['cider']:.3f}" in rsic.report(across["folder"], format="md")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_table_fits_a_two_column_paper_with_booktabs(paper, tmp_path):
    table = rsic.report(RUNS, paper.store, "tex", booktabs=True, names={"useless": "λ ± 5%"})
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{table}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"too wide" not in done.stdout, done.stdout.decode()


def test_each_chart_is_a_pdf_and_a_png_as_wide_as_a_column(paper, tmp_path):
    command = ["report", "main", "--store", paper.store, "--format", "md", "--figures", tmp_path]
    done = call_rsic(*command, "--name", r"useless=$\nosuch{$")
    assert done.exit_code == 0 and done.stdout.startswith("# main") and f"{tmp_path}/scores.pdf" in done.stderr
    stems = {"scores", "scores-by-group", "backbone-by-loss", "truncated-cross-entropy", "curves-training-loss"}
    assert {file.stem for file in tmp_path.glob("*.png")} == {file.stem for file in tmp_path.glob("*.pdf")} >= stems
    assert {Image.open(file).width for file in tmp_path.glob("*.png")} == {round(INCHES * DPI)}
    pdf = (tmp_path / "curves-training-loss.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 244.8 " in pdf and b"/Type3" not in pdf


def test_figures_replace_no_file_unasked(paper, tmp_path):
    (tmp_path / "scores.pdf").write_text("mine")
    done = call_rsic("report", "other", "--store", paper.store, "-o", tmp_path / "tables", "--figures", tmp_path)
    assert done.exit_code == 2 and "--figures" in done.stderr
    assert [file.name for file in tmp_path.rglob("*.*")] == ["scores.pdf"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["main", "sofft"], 'Did you mean "soft"'),
        (["main:nce"], "no finished configuration matches"),
        (["main", "--columns", "cidre"], 'Did you mean "cider"'),
        (["main", "--name", "lstm=Ours"], '2 rows match "lstm"'),
        (["main", "--name", "Ours"], "write OLD=NEW"),
        (["main", "--evaluations"], "none of these runs has one"),
    ],
)
def test_bad_input_gets_one_message(paper, arguments, said):
    done = call_rsic("report", *arguments, "--store", paper.store)
    assert (done.exit_code, done.stdout) == (2, "") and said in done.stderr
