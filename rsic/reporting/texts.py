"""A report as Markdown, CSV and LaTeX."""

import csv
import io
from collections.abc import Iterable

from rsic.evaluation.comparisons import ONE_SEED
from rsic.metrics.scores import METRICS
from rsic.reporting import wording
from rsic.reporting.answer import answer_of
from rsic.reporting.command import command_of
from rsic.reporting.escaping import as_md, as_tex, inert, one_line, printable
from rsic.reporting.table import Row, table_of
from rsic.reporting.view import View
from rsic.spec.settings import unused_as_none
from rsic.store import Json

_ON_PAPER = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "SPICE", "copied")


def markdown(name: str, views: dict[str, View]) -> str:
    lines = []
    for dataset, view in views.items():
        answer, table = answer_of(view), table_of(view)
        lines += [f"# {as_md(f'{name} {dataset}')}", "", f"**{as_md(answer.title)}.** {as_md(answer.lead)}", ""]
        lines += [f"- {title} **{value}** ({bounds})" for title, value, bounds in answer.scores]
        verdict = f"**{as_md(answer.verdict)}** " * bool(answer.verdict) + as_md(answer.evidence)
        cut = f"**{as_md(cut)}**" if (cut := wording.cut_captions(view.results)) else ""
        add_seeds = view.add_seeds and f"{wording.ADD_SEEDS}\n\n{_md_code(view.add_seeds)}"
        for paragraph in filter(None, [cut, verdict, add_seeds, *map(as_md, answer.remarks)]):
            lines += ["", paragraph]
        lines += ["", _md_row(["", *table.columns]), "|---" * (len(table.columns) + 1) + "|"]
        for row, *cells in zip(table.rows, *table.columns.values(), strict=True):
            named = f"{row.rank}. {row.title}" if row.rank else f"{row.tag}: {row.title}"
            lines.append(_md_row([named, *(cell.text + f" ({cell.detail})" * bool(cell.detail) for cell in cells)]))
        for note in [*table.notes, *_signature(view)]:
            lines += ["", as_md(note)]
        lines += ["", "## Audit", "", *(f"- {as_md(each)}" for each in view.audit.get("findings") or ["No findings."])]
        lines += ["", "## To repeat it", "", _md_code(command_of(view.results["spec"])), ""]
    return "\n".join(lines)


def latex(name: str, views: dict[str, View]) -> str:
    """It needs no package."""
    lines = []
    for dataset, view in views.items():
        answer, table = answer_of(view), table_of(view)
        columns = {title: table.columns[title] for title in _ON_PAPER if title in table.columns}
        chosen = ["The chosen configuration is in bold.", answer.verdict, answer.evidence] if view.chosen else []
        caption = " ".join(
            [f"{name} {dataset}".strip() + ".", *chosen, wording.cut_captions(view.results), *table.notes]
        )
        add_seeds = [wording.ADD_SEEDS, *view.add_seeds.splitlines()] if view.add_seeds else []
        lines += [
            *(f"% {one_line(line)}" for line in _signature(view)),
            *(f"% {printable(line)}" for line in add_seeds),
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{2.5pt}",
            rf"\caption{{{as_tex(caption)}}}".replace(" --", " -{}-"),  # or a flag would begin with a dash
        ]
        lines += [rf"\begin{{tabular}}{{p{{0.25\textwidth}}{'r' * len(columns)}}}", r"\hline", _tex_row("", columns)]
        kind = None
        for row, *cells in zip(table.rows, *columns.values(), strict=True):
            lines += [r"\hline"] * (row.kind != kind)
            texts = [
                cell.text + f" ({cell.detail.replace(' to ', '--')})" * bool(cell.detail and title == "CIDEr")
                for title, cell in zip(columns, cells, strict=True)
            ]
            title = as_tex(f"baseline: {row.title}" if row.kind == "baseline" else row.title)
            lines.append(_tex_row(rf"\textbf{{{title}}}" if row.rank == 1 and view.chosen else title, texts))
            kind = row.kind
        lines += [r"\hline", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join(lines)


def spreadsheet(name: str, views: dict[str, View]) -> str:
    """Unrounded, with both splits, and each setting in a column."""
    rows = [
        {"run": name, "dataset": dataset or view.results["spec"]["dataset"]} | _columns(row, view)
        for dataset, view in views.items()
        for row in table_of(view).rows
    ]
    titles = dict.fromkeys(title for row in rows for title in row)
    filled = [title for title in titles if any(row.get(title) is not None for row in rows)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(inert, filled))
    writer.writerows([inert(row.get(title)) for title in filled] for row in rows)
    return text.getvalue()


def _columns(row: Row, view: View) -> Json:
    entry = row.entry
    found = {"kind": row.kind, "rank": row.rank, "name": row.name}
    found |= {key: entry.get(key) for key in ("status", "seeds", "folds_cider")}
    if entry.get("status") == "stopped":
        found["stopped_at_epoch"] = view.by_id[entry["trials"][0]]["epochs"]
    if row.kind != "published":
        found |= dict(zip(("validate_on", "test_on"), view.roles, strict=True))
    for split in ("val", "test"):
        for metric in METRICS:
            low, high = entry.get("intervals", {}).get(split, {}).get(metric) or (None, None)
            spread = entry.get("spread", {}).get(split, {}).get(metric)
            values = {"": entry[split].get(metric), "_low": low, "_high": high, "_sd": spread}
            found |= {f"{split}_{metric}{end}": value for end, value in values.items()}
        found[f"{split}_copied"] = entry.get("captions", {}).get(split, {}).get("copied")
        signatures: Json = {} if row.kind == "published" else entry.get("signatures") or view.results["signatures"]
        found[f"{split}_signature"] = signatures.get(split)
    for against in ("control", "ablation"):
        test = (comparison := entry.get(f"against_{against}") or {}).get(view.split, {})
        found |= {f"{against}_{key}": test.get(key) for key in ("difference", "corrected_p_value", "verdict")}
        found[f"{against}_reason"] = comparison.get("reason")
    found["add_seeds"] = view.add_seeds if ONE_SEED in (found["control_reason"], found["ablation_reason"]) else None
    found["warning"] = (row.kind == "configuration" and wording.cut_captions(view.results)) or None
    config = unused_as_none(entry["config"]) if entry.get("config") else {}
    for key, value in config.items():
        found |= {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
    return found | {"caption": entry.get("caption") and wording.caption(entry["caption"])}


def _signature(view: View) -> list[str]:
    return [f"Signature: {found}" for found in [view.results["signatures"].get(view.split)] if found]


def _md_code(command: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in command.splitlines())


def _md_row(cells: list[str]) -> str:
    return f"| {' | '.join(map(as_md, cells))} |"


def _tex_row(title: str, texts: Iterable[str]) -> str:
    return " & ".join([rf"\raggedright {title}", *map(as_tex, texts)]) + r" \tabularnewline"
