"""The report's table as LaTeX. It needs no package, unless the user asks for booktabs."""

from collections.abc import Iterator

from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.contents import Report
from rsic.reporting.formatting import as_tex, one_line, printable
from rsic.reporting.summary import summary_of
from rsic.reporting.table import Cell, Row, Table, table_of


def latex(report: Report) -> str:
    if not report.views:
        return f"% {one_line(report.warning)}\n"
    has_seeds = table_of(report.views).has_seeds
    table = table_of(report.views, [*METRICS, *["cider_interval"] * (not has_seeds)])
    is_booktabs = report.views[0].layout.booktabs
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if is_booktabs else [r"\hline"] * 3
    lines = [r"% It needs \usepackage{booktabs}."] * is_booktabs + list(_comments(table))
    lines += [r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{2.5pt}"]
    lines += [rf"\caption{{{_text(' '.join(filter(None, _caption(report, table))))}}}"]
    lines += [rf"\begin{{tabular}}{{p{{0.25\textwidth}}{'l' * len(table.columns)}}}", top]
    lines += [_line(["", *map(as_tex, table.columns.values())])]
    for block in table.blocks:
        kind = None
        if report.is_table or report.has_datasets:
            heading = rf"\multicolumn{{{len(table.columns) + 1}}}{{l}}{{\textit{{{as_tex(block.title)}}}}}"
            lines += [middle, _line([heading])]
        for row in block.rows:
            lines += [middle] * (row.kind != kind)
            lines.append(_line([rf"\raggedright {_name(row)}", *(_cell(row.cells[key]) for key in table.columns)]))
            kind = row.kind
    notes = rf"\par\smallskip\raggedright {_text(' '.join(table.notes))}"
    return "\n".join([*lines, bottom, r"\end{tabular}", notes, r"\end{table*}", ""])


def _comments(table: Table) -> Iterator[str]:
    for view in (view for block in table.blocks for view in block.views):
        yield f"% Signature of {one_line(view.results.name)}: {one_line(view.results.signatures[view.split])}"
        for sentence, command in ((wording.ADD_SEEDS, view.add_seeds), (wording.RESUME, view.resume)):
            yield from (f"% {printable(line)}" for line in ([sentence, *command.splitlines()] if command else ()))


def _caption(report: Report, table: Table) -> Iterator[str]:
    yield f"{report.name}. {report.warning}".strip()
    yield wording.legend(table.has_seeds, "copied" in table.columns)
    if any(map(_is_marked, table.rows)):
        yield "† marks the configuration that a run chose without the test split."
    if not (report.is_table or report.has_datasets):
        summary = summary_of(report.views[0])
        yield summary.alert.removesuffix(wording.RESUME).strip()
        yield from (part for finding in summary.findings for part in finding)


def _is_marked(row: Row) -> bool:
    return row.rank == 1 and not row.view.layout.best and len(row.view.ranked) > 1


def _name(row: Row) -> str:
    is_renamed = row.name in row.view.layout.names.values()
    prefix = "baseline: " * (row.kind == "baseline" and not is_renamed)
    return as_tex(prefix + row.title) + r"$^\dagger$" * _is_marked(row)


def _cell(cell: Cell) -> str:
    text = as_tex(cell.text.replace(" to ", "--"))
    spread = "" if cell.deviation is None else rf"$_{{\pm{f'{cell.deviation:.3f}'.removeprefix('0')}}}$"
    return (rf"\textbf{{{text}}}" if cell.is_best else text) + spread


def _text(sentences: str) -> str:
    return as_tex(sentences).replace(" --", " -{}-")  # LaTeX would join a flag's two hyphens


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \tabularnewline"
