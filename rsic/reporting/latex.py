"""The report's table as LaTeX. It needs no package, unless the user asks for booktabs."""

from collections.abc import Iterator

from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.contents import Report
from rsic.reporting.formatting import as_tex, one_line, printable
from rsic.reporting.summary import summary_of
from rsic.reporting.table import Cell, Row, Table, table_of

# Widths in points, at \scriptsize and with the space between columns.
_SCORE, _SPREAD, _INTERVAL, _CHARACTER = 38, 7, 62, 4
_TWO_COLUMNS, _NARROWEST_NAMES = 460, 90


def latex(report: Report) -> str:
    if not report.views:
        return f"% {one_line(report.warning)}\n"
    has_seeds = table_of(report.views).has_seeds
    table = table_of(report.views, [*METRICS, *["cider_interval"] * (not has_seeds)], shows_details=False)
    is_booktabs = report.views[0].layout.booktabs
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if is_booktabs else [r"\hline"] * 3
    lines = [r"% It needs \usepackage{booktabs}."] * is_booktabs + list(_comments(table))
    lines += [r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{2.5pt}"]
    lines += [rf"\caption{{{_text(' '.join(filter(None, _caption(report, table))))}}}"]
    # On a narrow page, the box keeps the table centred across both margins.
    lines += [r"\smallskip\makebox[\textwidth]{%"]
    lines += [rf"\begin{{tabular}}{{{_name_column(table)}{'l' * len(table.columns)}}}", top]
    lines += [_line(["", *map(as_tex, table.columns.values())])]
    for block in table.blocks:
        kind = None
        if report.is_table or report.has_datasets:
            heading = rf"\multicolumn{{{len(table.columns) + 1}}}{{l}}{{\textit{{{as_tex(block.title)}}}}}"
            lines += [middle, _line([heading])]
        for row in block.rows:
            lines += [middle] * (row.kind != kind)
            lines.append(
                _line([rf"\raggedright {_name(row, table)}", *(_cell(row.cells[key]) for key in table.columns)])
            )
            kind = row.kind
    notes = (
        rf"\par\smallskip\raggedright {_text(' '.join(note for note in table.notes if wording.TO_FINISH not in note))}"
    )
    return "\n".join([*lines, bottom, r"\end{tabular}}", notes, r"\end{table*}", ""])


def _name_column(table: Table) -> str:
    """Names wrap only if the table would be wider than a paper of two columns."""
    numbers = sum(_INTERVAL if key == "cider_interval" else _SCORE + _SPREAD * table.has_seeds for key in table.columns)
    longest = _CHARACTER * max((len(_name(row, table)) for row in table.rows), default=0)
    room = max(_TWO_COLUMNS - numbers, _NARROWEST_NAMES)
    return "l" if longest <= room else f"p{{{room}pt}}"


def _comments(table: Table) -> Iterator[str]:
    yield from (f"% {one_line(note)}" for note in table.notes if wording.TO_FINISH in note)
    for view in (view for block in table.blocks for view in block.views):
        yield f"% Signature of {one_line(view.results.name)}: {one_line(view.results.signatures[view.split])}"
        for sentence, command in ((wording.ADD_SEEDS, view.add_seeds), (wording.RESUME, view.resume)):
            yield from (f"% {printable(line)}" for line in ([sentence, *command.splitlines()] if command else ()))


def _caption(report: Report, table: Table) -> Iterator[str]:
    yield f"{report.name}. {report.warning}".strip()
    yield wording.legend(table.has_seeds, "copied" in table.columns, table.seeds)
    if any(map(_is_marked, table.rows)):
        yield "† marks the configuration that a run chose without the test split."
    if not (report.is_table or report.has_datasets):
        summary = summary_of(report.views[0])
        yield summary.alert.removesuffix(wording.RESUME).removesuffix(wording.RESUME_AS_BEFORE).strip()
        if findings := [part for finding in summary.findings if finding[0] for part in finding]:
            yield from (f"The best configuration is {summary.title}.", *findings)


def _is_marked(row: Row) -> bool:
    return row.rank == 1 and not row.view.layout.best and len(row.view.ranked) > 1


def _name(row: Row, table: Table) -> str:
    is_renamed = row.name in row.view.layout.names.values()
    prefix = "baseline: " * (row.kind == "baseline" and not is_renamed)
    is_in_caption = row.remark == f"{table.seeds} seeds"
    return as_tex(prefix + (row.name if is_in_caption else row.title)) + r"$^\dagger$" * _is_marked(row)


def _cell(cell: Cell) -> str:
    text = as_tex(cell.text.replace(" to ", "--"))
    spread = "" if cell.deviation is None else rf"$_{{\pm{f'{cell.deviation:.3f}'.removeprefix('0')}}}$"
    return (rf"\textbf{{{text}}}" if cell.is_best else text) + spread


def _text(sentences: str) -> str:
    return as_tex(sentences).replace(" --", " -{}-")  # LaTeX would join a flag's two hyphens


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \tabularnewline"
