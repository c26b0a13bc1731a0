"""`rsic report`: the files of a report, and its figures."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

from rsic.cli import StoreOption
from rsic.cli.console import err, note, reported, say
from rsic.errors import InputError, some
from rsic.reporting.formatting import printable
from rsic.store import DEFAULT_STORE, Store, open_store


@reported()
def report(
    runs: Annotated[
        list[str],
        Argument(
            metavar="RUN...",
            help="Name a run in the store, or the folder of a run or an evaluation. Several give one table. "
            "RUN:LABEL picks configurations.",
        ),
    ],
    store: StoreOption = DEFAULT_STORE,
    form: Annotated[
        str | None,
        Option("--format", metavar="html|md|csv|tex", help="Print only this format, or write it into --output."),
    ] = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="DIR", help="Write into this folder.")] = None,
    figures: Annotated[str | None, Option(metavar="DIR", help="Also write each chart there, as PDF and PNG.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files in --output and --figures.")] = False,
    evaluations: Annotated[bool, Option("--evaluations", help="Add the runs' results from rsic evaluate.")] = False,
    best: Annotated[bool, Option("--best", help="List only the best configuration of each run.")] = False,
    columns: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Show these columns, such as bleu4,meteor,cider.")
    ] = None,
    names: Annotated[
        list[str] | None, Option("--name", metavar="OLD=NEW", help="Rename a row. You can repeat this flag.")
    ] = None,
    published: Annotated[bool, Option(help="List the papers' results on a dataset that they used.")] = True,
    baselines: Annotated[bool, Option(help="List the baselines.")] = True,
    booktabs: Annotated[bool, Option("--booktabs", help="Use the rules of LaTeX's booktabs package.")] = False,
) -> None:
    """Write a report of runs as HTML, Markdown, CSV and LaTeX.

    It reads only the store, so it needs neither the dataset nor Ray.
    """
    from rsic.reporting.layout import Layout, columns_named
    from rsic.reporting.reports import FORMATS, folder_for, format_named, opened_report

    if output and output.rpartition(".")[2].lower() in FORMATS:
        raise InputError(f"--output {output} must be a folder. For one file, use --format and redirect the output.")
    if figures and figures.rpartition(".")[2].lower() in ("pdf", "png"):
        raise InputError(f"--figures {figures} must be a folder, since each chart has its own files.")
    forms, is_printed = [format_named(form)] if form else list(FORMATS), form and not output
    layout = Layout(columns_named(columns), {}, best, published, baselines, booktabs)
    folders: list[tuple[str, Store, dict[str, bytes]]] = []
    with opened_report(runs, store, layout, names or (), evaluations) as opened:
        texts = {f"report.{each}": FORMATS[each](opened) for each in forms}
    if not is_printed:
        target = open_store(output) if output else folder_for(opened, runs[0], store, layout == Layout() and not names)
        folders.append(("--output", target, {name: text.encode() for name, text in texts.items()}))
    if figures:
        from rsic.reporting.paper_figures import figure_files

        folders.append(("--figures", open_store(figures), figure_files(opened, note)))
    for option, target, files in folders:
        _check_target(option, target, [] if overwrite or (option == "--output" and not output) else list(files))
    for _, target, files in folders:
        for name, data in files.items():
            target.write(name, data)
            err.print(printable(target.address(name)), soft_wrap=True) if is_printed else say(target.address(name))
    sys.stdout.writelines(texts.values() if is_printed else ())


def _check_target(option: str, target: Store, new: list[str]) -> None:
    if taken := [name for name in new if target.exists(name) or os.path.lexists(target.address(name))]:
        raise InputError(
            f"{target.address()} already has {some(taken)}, so nothing was written. "
            f"Add --overwrite to replace existing files, or choose another {option} folder."
        )
    target.check_writable(option)
