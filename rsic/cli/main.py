"""The `rsic` command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rsic.cli.display import Display
from rsic.cli.tables import Labels, plan_table, ranking_table
from rsic.errors import InputError, RsicError, count
from rsic.pipeline import run as pipeline
from rsic.pipeline.demo import demo_spec
from rsic.pipeline.worker import collect_garbage_seldom
from rsic.spec_file import SpecLike, load_spec, parse_overrides
from rsic.store import DEFAULT_STORE, open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.run_folder import RunFolder
from rsic.sweep.state import RunState

DEMO_SCENES = "data/synthetic"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
# A log has no width, and a wrapped table reads badly there.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

StoreOption = Annotated[
    str, typer.Option(envvar="RSIC_STORE", metavar="DIR|s3://BUCKET/PREFIX", help="Where everything is stored.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec. May be repeated.")
]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's logs and the workers' output.")]


def _print_version(asked: bool) -> None:
    if asked:
        out.print(f"rsic {version('rsic')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train, compare and benchmark image captioners for remote sensing."""


@app.command()
def run(
    spec: Annotated[Path, typer.Argument(help="The experiment, as YAML.")],
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and what is stored; do nothing.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Compute everything again.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Run a sweep, from images to ranked trials and a saved best model. The same command resumes it."""
    with _reported():
        overrides = parse_overrides(assignments or [])
        if dry_run:
            _preview(spec, store, overrides, fresh)
        else:
            _sweep(spec, store, overrides, fresh, verbose)


@app.command()
def demo(store: StoreOption = DEFAULT_STORE, assignments: SetOption = None, verbose: VerboseOption = False) -> None:
    """Draw synthetic overhead scenes in data/synthetic, and run a small sweep on them."""
    with _reported():
        overrides = parse_overrides(assignments or [])
        err.print(f"Drawing synthetic scenes in {DEMO_SCENES}")
        _sweep(demo_spec(DEMO_SCENES), store, overrides, False, verbose)
        out.print("These scenes are synthetic: their scores say nothing about real imagery.")


def main() -> None:
    app(prog_name="rsic")


def _preview(spec: SpecLike, store: str, overrides: dict[str, Any], fresh: bool) -> None:
    state = RunState(make_plan(load_spec(spec, overrides), open_store(store), Display(err), fresh, dry_run=True))
    plan = state.plan
    sizes = ", ".join(f"{len(split.rows):,} {name}" for name, split in plan.splits.items())
    out.print(f"{plan.spec.name}: {count(len(plan.tasks), 'trial')} on {sizes} images")
    for name, features in plan.features.items():
        out.print(f"{name} features: {'stored' if features.is_stored() else 'to extract'}", soft_wrap=True)
    out.print("", plan_table(state.schedule))
    if state.replaces_results:
        out.print("The last results of this name would move to history/.")


def _sweep(spec: SpecLike, store: str, overrides: dict[str, Any], fresh: bool, verbose: bool) -> None:
    collect_garbage_seldom()
    with Display(err) as display:
        results = pipeline.run(spec, store, overrides, fresh=fresh, verbose=verbose, progress=display)
    folder = RunFolder(open_store(store), results["name"])
    images = results["images"]
    out.print(
        f"\n{results['name']}, ranked by validation CIDEr ({images['val']:,} val, {images['test']:,} test images)"
    )
    out.print(ranking_table(results), "")
    if results["skipped"]:
        out.print(f"Not run: {count(len(results['skipped']), 'later seed')} of stopped trials.")
    out.print(f"Results:    {folder.store.address(folder.file('results.json'))}", soft_wrap=True)
    if results["best"]:
        out.print(f"Best model: {folder.store.address(folder.file(results['best']['path']))}", soft_wrap=True)
    labels = Labels(trial["config"] for trial in results["trials"])
    for trial in results["trials"]:
        if trial["error"]:
            err.print(f"error: trial {labels(trial['config'])} failed: {trial['error']}", soft_wrap=True)
    if results["status"] != "complete":
        raise typer.Exit(1)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except RsicError as error:
        err.print("error: " + str(error).replace("\n", "\n       "), soft_wrap=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        err.print("Interrupted. Finished work is stored: run again, without --fresh, to resume.", soft_wrap=True)
        raise typer.Exit(1) from None
