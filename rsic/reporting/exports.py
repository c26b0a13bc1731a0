"""The report as Markdown, CSV and LaTeX."""

import csv
import io
from collections.abc import Iterable

from rsic.evaluation.comparisons import ONE_SEED
from rsic.evaluation.rerun import repeat_command
from rsic.evaluation.results import COMPARISONS, SPLITS, Baseline, Comparison, Configuration
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.formatting import as_md, as_tex, inert, one_line, printable
from rsic.reporting.summary import summary_of
from rsic.reporting.table import Row, table_of
from rsic.reporting.view import View
from rsic.spec.settings import unused_as_none
from rsic.store import Json


def markdown(name: str, views: dict[str, View]) -> str:
    lines = []
    for dataset, view in views.items():
        summary, table = summary_of(view), table_of(view)
        lines += [f"# {as_md(f'{name} {dataset}')}", "", f"**{as_md(summary.title)}.** {as_md(summary.lead)}", ""]
        lines += [f"- {title} **{value}** ({bounds})" for title, value, bounds in summary.scores]
        verdict = f"**{as_md(summary.verdict)}** " * bool(summary.verdict) + as_md(summary.evidence)
        cut = f"**{as_md(cut)}**" if (cut := wording.data_warning(view.results)) else ""
        add_seeds = view.add_seeds and f"{wording.ADD_SEEDS}\n\n{_md_code(view.add_seeds)}"
        for paragraph in filter(None, [cut, verdict, add_seeds, *map(as_md, summary.remarks)]):
            lines += ["", paragraph]
        lines += ["", _md_row(["", *table.columns]), "|---" * (len(table.columns) + 1) + "|"]
        for row, *cells in zip(table.rows, *table.columns.values(), strict=True):
            named = f"{row.rank}. {row.title}" if row.rank else f"{row.tag}: {row.title}"
            lines.append(_md_row([named, *(cell.text + f" ({cell.detail})" * bool(cell.detail) for cell in cells)]))
        for note in [*table.notes, *_signature(view)]:
            lines += ["", as_md(note)]
        lines += ["", "## Audit", "", *(f"- {as_md(each)}" for each in view.audit.get("findings") or ["No findings."])]
        lines += ["", "## Repeating the run", "", _md_code(repeat_command(view.results.spec)), ""]
    return "\n".join(lines)


def latex(name: str, views: dict[str, View]) -> str:
    """The table needs no LaTeX package."""
    lines = []
    for dataset, view in views.items():
        summary, table = summary_of(view), table_of(view)
        titles = [*(metric.title for metric in METRICS.values()), "copied"]
        columns = {title: table.columns[title] for title in titles if title in table.columns}
        chosen = ["The chosen configuration is in bold.", summary.verdict, summary.evidence] if view.chosen else []
        sentences = [f"{name} {dataset}".strip() + ".", *chosen, wording.data_warning(view.results), *table.notes]
        caption = as_tex(" ".join(sentences)).replace(" --", " -{}-")  # LaTeX would join a flag's two hyphens
        add_seeds = [wording.ADD_SEEDS, *view.add_seeds.splitlines()] if view.add_seeds else []
        lines += [
            *(f"% {one_line(line)}" for line in _signature(view)),
            *(f"% {printable(line)}" for line in add_seeds),
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{2.5pt}",
            rf"\caption{{{caption}}}",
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


def csv_table(name: str, views: dict[str, View]) -> str:
    """Unrounded scores on both splits, and a column for each setting."""
    rows = [
        {"run": name, "dataset": dataset or view.results.spec["dataset"]} | _columns(row, view)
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
    found: Json = {"kind": row.kind, "rank": row.rank, "name": row.name}
    signatures = {} if row.kind == "published" else view.results.signatures
    if isinstance(entry, Configuration):
        found |= {"status": entry.status, "seeds": entry.seeds, "folds_cider": entry.folds_cider}
        if entry.status == "stopped":
            found["stopped_at_epoch"] = view.by_id[entry.trials[0]].epochs
    if row.kind != "published":
        found["validate_on"], found["test_on"] = view.roles
    for split in SPLITS:
        for metric in METRICS:
            low, high = entry.interval(split, metric) or (None, None)
            deviation = entry.deviation(split, metric) if isinstance(entry, Configuration) else None
            values = {"": entry.score(split, metric), "_low": low, "_high": high, "_sd": deviation}
            found |= {f"{split}_{metric}{end}": value for end, value in values.items()}
        found[f"{split}_copied"] = entry.statistic(split, "copied")
        found[f"{split}_signature"] = (entry.signatures if isinstance(entry, Baseline) else signatures).get(split)
    if isinstance(entry, Configuration):
        return found | _tests_and_settings(entry, view)
    return found | {"caption": wording.caption(entry) if isinstance(entry, Baseline) else None}


def _tests_and_settings(row: Configuration, view: View) -> Json:
    found: Json = {}
    for against in COMPARISONS:
        comparison, name = row.comparison(against) or Comparison(), against.removeprefix("against_")
        for field in ("difference", "corrected_p_value", "verdict"):
            found[f"{name}_{field}"] = getattr(comparison.on(view.split), field, None)
        found[f"{name}_reason"] = comparison.reason
    found["add_seeds"] = view.add_seeds if ONE_SEED in (found["control_reason"], found["ablation_reason"]) else None
    found["warning"] = wording.data_warning(view.results) or None
    for key, value in unused_as_none(row.config).items():
        found |= {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
    return found


def _signature(view: View) -> list[str]:
    return [f"Signature: {found}" for found in [view.results.signatures.get(view.split)] if found]


def _md_code(command: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in command.splitlines())


def _md_row(cells: list[str]) -> str:
    return f"| {' | '.join(map(as_md, cells))} |"


def _tex_row(title: str, texts: Iterable[str]) -> str:
    return " & ".join([rf"\raggedright {title}", *map(as_tex, texts)]) + r" \tabularnewline"
