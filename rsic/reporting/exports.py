"""The report as Markdown and CSV."""

from collections.abc import Iterable, Iterator

from rsic.evaluation.comparisons import ONE_SEED
from rsic.evaluation.rerun import needed_files, repeat_command
from rsic.evaluation.results import COMPARISONS, SPLITS, Baseline, Comparison, Configuration, Tested
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.contents import Report
from rsic.reporting.formatting import as_md, csv_text, printable
from rsic.reporting.groups import group_table
from rsic.reporting.summary import summary_of
from rsic.reporting.table import Cell, Row, Table, table_of, tests_of
from rsic.reporting.view import View
from rsic.spec.settings import flat_settings
from rsic.store import Json


def markdown(report: Report) -> str:
    parts = []
    if report.is_table:
        parts += [f"# {as_md(report.name)}", *_md_table(table_of(report.views), has_headings=True)]
    elif report.has_datasets:
        parts += [f"# {as_md(report.name)} ({report.state})", report.warning and f"**{as_md(report.warning)}**"]
        parts += _md_table(table_of(report.overview), has_headings=True) if report.views else []
    for view in () if report.is_table else report.views:
        parts += _md_run(report.name, view)
    return "\n\n".join(filter(None, parts)) + "\n"


def _md_run(name: str, view: View) -> Iterator[str]:
    summary, spec = summary_of(view), view.results.spec
    yield f"# {as_md(f'{name} {view.dataset}')}" + f" ({view.state})" * (view.state != "complete")
    if summary.alert:
        yield from (f"**{as_md(summary.alert)}**", _md_code(view.resume or ""))
    yield f"**{as_md(summary.title)}.** {as_md(summary.lead)}"
    yield "\n".join(f"- {title} **{value}** ({bounds})" for title, value, bounds in summary.scores)
    if cut := wording.data_warning(view.results):
        yield f"**{as_md(cut)}**"
    yield from (f"**{as_md(verdict)}** " * bool(verdict) + as_md(evidence) for verdict, evidence in summary.findings)
    if view.add_seeds:
        yield from (wording.ADD_SEEDS, _md_code(view.add_seeds))
    yield from map(as_md, summary.remarks)
    yield from _md_table(table_of([view]))
    if tests := tests_of(view):
        yield from ("## Significance tests", _md_rows([tests[0], *(map(as_md, row.values()) for row in tests)]))
    if groups := group_table(view):
        rows = ([as_md(row.group), f"{row.images:,}", *map(_md_cell, row.cells)] for row in groups.rows)
        yield f"## Scores by {as_md(groups.name)}"
        yield from (_md_rows([map(as_md, [groups.name, "images", *groups.titles]), *rows]), as_md(groups.note))
    yield from ("## Audit", "\n".join(f"- {as_md(each)}" for each in view.audit.get("findings") or ["No findings."]))
    yield from ("## Repeating the run", _md_code(repeat_command(spec)), wording.NEEDED)
    yield "\n".join(f"- {as_md(file)}" for file in needed_files(spec))


def _md_table(table: Table, has_headings: bool = False) -> Iterator[str]:
    rows: list[Iterable[str]] = [["", *table.columns.values()]]
    for block in table.blocks:
        rows += [[f"**{as_md(block.title)}**", *[""] * len(table.columns)]] * has_headings
        for row in block.rows:
            named = f"{row.rank}. {row.title}" if row.rank else f"{row.tag}: {row.title}"
            rows.append([as_md(named), *(_md_cell(row.cells[key]) for key in table.columns)])
    yield _md_rows(rows)
    yield as_md(wording.legend(table.has_seeds, "copied" in table.columns))
    yield from map(as_md, table.notes)
    for block in table.blocks:
        signatures = dict.fromkeys(view.results.signatures[block.split] for view in block.views)
        yield from (as_md(f"Signature{f' of {block.title}' * has_headings}: {each}") for each in signatures)


def _md_cell(cell: Cell) -> str:
    spread = "" if cell.deviation is None else f" ±{cell.deviation:.3f}"
    return (f"**{cell.text}**" if cell.is_best else cell.text) + spread + f" ({cell.detail})" * bool(cell.detail)


def _md_code(command: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in command.splitlines())


def _md_rows(rows: list[Iterable[str]]) -> str:
    """The first row is the header."""
    header, *others = map(list, rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *others))


def csv_table(report: Report) -> str:
    """Unrounded scores on both splits, and a column for each setting."""
    rows = [_columns(row, report) for row in table_of(report.views).rows]
    absent = [name for name in report.unfinished if all(view.dataset != name for view in report.views)]
    rows += [{"run": report.name, "dataset": name, "status": report.unfinished[name]} for name in absent]
    return csv_text(rows)


def _columns(row: Row, report: Report) -> Json:
    entry, view = row.entry, row.view
    found: Json = {"run": view.results.name if report.is_table else report.name}
    found |= {
        "dataset": view.dataset or view.results.spec["dataset"],
        "kind": row.kind,
        "rank": row.rank,
        "name": row.name,
    }
    signatures = {} if row.kind == "published" else view.results.signatures
    if isinstance(entry, Configuration):
        found |= {"status": entry.status, "seeds": entry.seeds, "folds_cider": entry.folds_cider}
        if entry.status == "stopped":
            found["stopped_at_epoch"] = view.by_id[entry.trials[0]].epochs
        if report.is_table:
            found["decoding"] = wording.decoding(view.results, dataset=False)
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
    found |= _tests(entry, view) if isinstance(entry, Tested) else {}
    if isinstance(entry, Configuration):
        return found | {"warning": wording.data_warning(view.results) or None} | flat_settings(entry.settings)
    return found | {"caption": wording.caption(entry) if isinstance(entry, Baseline) else None}


def _tests(system: Tested, view: View) -> Json:
    found: Json = {}
    for against in COMPARISONS:
        comparison, name = system.comparison(against) or Comparison(), against.removeprefix("against_")
        test, control = comparison.on(view.split), view.control_of(comparison)
        found[name] = control and view.label(control)
        found |= {f"{name}_{key}": getattr(test, key, None) for key in ("difference", "corrected_p_value", "verdict")}
        found[f"{name}_low"], found[f"{name}_high"] = (test and test.interval) or (None, None)
        found[f"{name}_reason"] = comparison.reason
    found["add_seeds"] = view.add_seeds if ONE_SEED in (found["control_reason"], found["ablation_reason"]) else None
    return found
