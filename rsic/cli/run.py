"""`rsic run`, `rsic demo` and `rsic evaluate`. `results.py` prints their tables of scores."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import rsic
from rsic.cli.console import add_row, err, new_table, out, print_json, reported, say
from rsic.cli.display import Display
from rsic.cli.options import (
    DeviceOption,
    JsonOption,
    RunArgument,
    SetOption,
    SpecArgument,
    StoreOption,
    VerboseOption,
    overrides_of,
)
from rsic.errors import count
from rsic.reporting.escaping import printable
from rsic.store import DEFAULT_STORE, open_store
from rsic.store.runs import RunFolder, open_run_store

if TYPE_CHECKING:
    from rsic.spec.loading import SpecLike
    from rsic.sweep.plan import Plan

DEMO_SCENES = "data/synthetic"
RESUME = "Interrupted. The finished work is stored. To resume, run the same command without --fresh."


@reported(RESUME)
def run(
    spec: SpecArgument,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the trials and what is stored. Run nothing.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Recompute features and trials that are stored.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Run a sweep: train, rank, and save the best model.

    The same command resumes an interrupted run.
    """
    from rsic.evaluation.rerun import spec_or_stored
    from rsic.pipeline.run import preview_plan
    from rsic.spec.loading import load_specs

    given, overrides = spec_or_stored(spec, store), overrides_of(assignments)
    if dry_run:
        display = Display(err)
        for each in load_specs(given, overrides).values():
            _print_plan(preview_plan(each, open_run_store(store), display, fresh), display)
    else:
        _sweep(given, store, overrides, fresh, verbose)


@reported(RESUME)
def demo(store: StoreOption = DEFAULT_STORE, assignments: SetOption = None, verbose: VerboseOption = False) -> None:
    """Run a small sweep on synthetic overhead images.

    It generates the images in data/synthetic.
    """
    from rsic.data.synthetic import demo_spec

    err.print(f"Generating synthetic images in {DEMO_SCENES}")
    _sweep(demo_spec(DEMO_SCENES), store, overrides_of(assignments), False, verbose)
    say("These images are synthetic, so their scores say nothing about real imagery.")


@reported()
def evaluate(
    run: RunArgument,
    dataset: Annotated[str | None, Option(metavar="DATASET", help="Score on another dataset.")] = None,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Score a run's trained models again, without training.

    Change the decoding, as with --set beam_width=3, or choose another dataset.
    """
    from rsic.cli.results import print_results

    with Display(err) as display:
        overrides = overrides_of(assignments)
        results = rsic.evaluate(run, store, overrides, dataset=dataset, device=device, progress=display)
    if as_json:
        print_json(results)
    else:
        print_results(results)
        say(f"Results: {results['folder']}/results.json")


def _print_plan(plan: "Plan", display: Display) -> None:
    from rsic.metrics.java_metrics import JavaMetrics
    from rsic.sweep.schedule import Status
    from rsic.sweep.stages import Sweep

    schedule = (resumed := Sweep(plan)).schedule
    JavaMetrics(plan.spec.meteor, plan.spec.spice, note=display.note).close()
    sizes = ", ".join(f"{len(split.rows):,} {name}" for name, split in plan.splits.items())
    trials = count(len(schedule.tasks), "trial") + " sampled so far" * schedule.is_search
    say(f"{plan.spec.name}: {trials} on {sizes} images")
    if resumed.search.is_open():
        say(resumed.search.summary())
    for name, features in plan.features.items():
        missing = ", ".join(kind.kind for kind in features.missing())
        say(f"{name} features: {f'to extract ({missing})' if missing else 'stored'}")
    table = new_table("trial", "stored epochs", "action")
    actions = {
        Status.COMPLETE: "reuse",
        Status.STOPPED: "stay stopped",
        Status.SKIPPED: "skip: an earlier trial stopped",
    }
    for key, task in schedule.tasks.items():
        epochs = schedule.records[key].epochs
        action = actions.get(schedule.status[key], "resume" if epochs else "train" if task.config.is_trained else "fit")
        add_row(table, schedule.label(key), f"{epochs}/{task.config.stage_epochs}", action)
    if schedule.tasks:
        out.print("", table)
    if resumed.replaces_results:
        say("The previous results of this name would move to history/.")


def _sweep(spec: "SpecLike", store: str, overrides: dict[str, Any], fresh: bool, verbose: bool) -> None:
    with Display(err) as display:
        results = rsic.run(spec, store, overrides, fresh=fresh, verbose=verbose, progress=display)
    folder = RunFolder(open_store(store), results["name"])
    for part in folder.parts(results).values():
        _print_outcome(part, part.read_results() or {})
    if "datasets" in results:
        say(f"\nAll datasets: {folder.address('results.json')}, and report.html beside it")
    else:
        _print_outcome(folder, results)
    if results["status"] != "complete":
        raise Exit(1)


def _print_outcome(folder: RunFolder, results: dict[str, Any]) -> None:
    from rsic.cli.results import print_results
    from rsic.spec.labels import Labels

    print_results(results)
    if results["skipped"]:
        say(f"Not run: {count(len(results['skipped']), 'trial')}, which are later seeds or stages of stopped trials.")
    for index in results["indexes"]:
        say(
            "Approximate search by {backbone} finds the exact nearest image for {recall:.1%} "
            "of {measured_on:,} training images.".format(**index)
        )
    if results["best"] and not results["spec"]["test"]:
        say(f"Test scores are hidden. After you choose a model, run: rsic evaluate {results['name']} --set test=true")
    say(f"Results:    {folder.address('results.json')}")
    say(f"Report:     {folder.address('report.html')}")
    if results["best"]:
        say(f"Best model: {folder.address(results['best']['path'])}")
    labels = Labels(trial["config"] for trial in results["trials"])
    for trial in results["trials"]:
        if trial["error"]:
            err.print(printable(f"error: trial {labels(trial['config'])} failed: {trial['error']}"), soft_wrap=True)
