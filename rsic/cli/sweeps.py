"""What `rsic run`, `rsic demo` and `rsic evaluate` do and print."""

from typing import Any

import typer

import rsic
from rsic.cli.console import err, out, print_json, say
from rsic.cli.display import Display
from rsic.cli.results import print_results
from rsic.cli.tables import plan_table
from rsic.errors import count
from rsic.evaluation.rerun import spec_or_stored
from rsic.metrics.java_metrics import JavaMetrics
from rsic.pipeline import run as pipeline
from rsic.reporting.escaping import printable
from rsic.spec.labels import Labels
from rsic.spec.loading import SpecLike, load_specs, parse_overrides
from rsic.store import open_store
from rsic.store.runs import RunFolder, open_run_store
from rsic.sweep.plan import Plan
from rsic.sweep.stages import Sweep


def preview(spec: SpecLike, store: str, assignments: list[str], fresh: bool) -> None:
    display = Display(err)
    for each in load_specs(spec_or_stored(spec, store), parse_overrides(assignments)).values():
        _print_plan(pipeline.preview_plan(each, open_run_store(store), display, fresh), display)


def _print_plan(plan: Plan, display: Display) -> None:
    resumed = Sweep(plan)
    JavaMetrics(plan.spec.meteor, plan.spec.spice, note=display.note).close()
    sizes = ", ".join(f"{len(split.rows):,} {name}" for name, split in plan.splits.items())
    trials = count(len(resumed.schedule.tasks), "trial") + " drawn so far" * resumed.schedule.is_search
    say(f"{plan.spec.name}: {trials} on {sizes} images")
    if resumed.search.is_open():
        say(resumed.search.summary())
    for name, features in plan.features.items():
        missing = ", ".join(kind.kind for kind in features.missing())
        say(f"{name} features: {f'to extract ({missing})' if missing else 'stored'}")
    if resumed.schedule.tasks:
        out.print("", plan_table(resumed.schedule))
    if resumed.replaces_results:
        say("The last results of this name would move to history/.")


def sweep(spec: SpecLike, store: str, assignments: list[str], fresh: bool, verbose: bool) -> None:
    with Display(err) as display:
        spec, overrides = spec_or_stored(spec, store), parse_overrides(assignments)
        results = pipeline.run(spec, store, overrides, fresh=fresh, verbose=verbose, progress=display)
    folder = RunFolder(open_store(store), results["name"])
    for part in folder.parts(results).values():
        _print_outcome(part, part.read_results() or {})
    if "datasets" in results:
        say(f"\nAll datasets: {folder.address('results.json')}, and report.html beside it")
    else:
        _print_outcome(folder, results)
    if results["status"] != "complete":
        raise typer.Exit(1)


def _print_outcome(folder: RunFolder, results: dict[str, Any]) -> None:
    print_results(results)
    if results["skipped"]:
        say(f"Not run: {count(len(results['skipped']), 'trial')}, the later seeds and stages of stopped ones.")
    for index in results["indexes"]:
        say(
            "Approximate search by {backbone} finds the exact nearest image for {recall:.1%} "
            "of {measured_on:,} training images.".format(**index)
        )
    if results["best"] and not results["spec"]["test"]:
        say(f"Test scores are out of sight. When you have chosen: rsic evaluate {results['name']} --set test=true")
    say(f"Results:    {folder.address('results.json')}")
    say(f"Report:     {folder.address('report.html')}")
    if results["best"]:
        say(f"Best model: {folder.address(results['best']['path'])}")
    labels = Labels(trial["config"] for trial in results["trials"])
    for trial in results["trials"]:
        if trial["error"]:
            err.print(printable(f"error: trial {labels(trial['config'])} failed: {trial['error']}"), soft_wrap=True)


def evaluate(run: str, store: str, assignments: list[str], dataset: str | None, as_json: bool, device: str) -> None:
    with Display(err) as display:
        overrides = parse_overrides(assignments)
        results = rsic.evaluate(run, store, overrides, dataset=dataset, device=device, progress=display)
    if as_json:
        print_json(results)
    else:
        print_results(results)
        say(f"Results: {results['folder']}/results.json")
