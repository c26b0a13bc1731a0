"""A run's results in the terminal: the ranking, the scores beside the baselines, and the significance tests."""

from collections import Counter
from collections.abc import Mapping

from rich.table import Table

from rsic.cli.console import add_row, groups_table, new_table, out, print_error, say
from rsic.errors import count
from rsic.evaluation.results import COMPARISONS, Against, Configuration, Evaluation, Results, Scored, Tested, Trial
from rsic.evaluation.results_file import from_json
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.formatting import difference, interval, number, p_value
from rsic.spec.expansion import Labels
from rsic.store import Json
from rsic.store.runs import RunFolder

MOST_GROUPS = 25

# The title, the key in `caption_statistics`, and the number format.
_CAPTION_COLUMNS = [
    ("copied", "copied", ".0%"),
    ("distinct", "distinct", ",.0f"),
    ("words", "mean_length", ".1f"),
    ("bad\nendings", "loose_ends", ".0%"),
]


def print_outcome(folder: RunFolder, results: Json) -> None:
    """Print the end of `rsic run`: the results, where they are stored, and the errors of failed trials."""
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
            print_error(f"trial {labels(trial['config'])} failed: {trial['error']}")


def print_results(stored: Json) -> None:
    results = from_json(Evaluation, stored) if "settings" in stored else from_json(Results, stored)
    labels, trials = Labels(trial.config for trial in results.trials), results.trial_by_id
    named = {f"{rank}. " * row.is_scored + labels(row.config): row for rank, row in enumerate(results.ranking, 1)}
    if not any(row.is_scored for row in results.ranking):
        say(f"\n{results.name}: no configuration has finished.")
        for name, row in named.items():
            say(f"  {name}: {wording.progress(row, trials)}")
        return

    splits, outside = list(results.signatures), {f"outside: {row.name}": row for row in results.outside}
    shown = splits[-1]  # the test split, if it was scored
    _print_heading(results, splits)
    out.print(_ranking_table(named, trials, splits))
    for note in wording.unranked(results.ranking, results):
        say(note)
    if any(trial.best_epoch == 0 for trial in results.trials):
        say("Best epoch 0: SCST did not raise validation CIDEr, so the first stage's model is kept.")
    if shown in results.groups:
        say(f"Confidence intervals are over {wording.resampled(results, shown)}.")
    say("± is the standard deviation over seeds.\n" if len(trials) > len(named) else "")

    if results.baselines:
        say(f"Scores on the {shown} split, with the baselines")
        out.print(
            _scores_table({**named, **outside, **{wording.baseline_name(row): row for row in results.baselines}}, shown)
        )
        say(f'The constant caption is "{wording.caption(results.baseline("constant"))}".\n{wording.COPIED}')
        say('Bad endings is the share of captions that end with a word such as "a" or "with".')
        say(f"{wording.reference_footnote(results)}\n")

    if groups := (results.ranking[0].by_group or {}).get(shown):
        cut = f" {MOST_GROUPS} of {len(groups):,} groups" * (len(groups) > MOST_GROUPS)
        say(f"Scores of {labels(results.ranking[0].config)} by group, with the worst{cut} first")
        out.print(groups_table(list(map(vars, groups[:MOST_GROUPS]))), "")
    controls = {row.trials[0]: name for name, row in named.items()}
    _print_tests(named, "against_control", "each configuration's control", shown, controls)
    _print_tests(named, "against_ablation", "each configuration's ablation", shown, controls)
    _print_tests(outside, "against_control", "this run, for each outside system", shown, controls)
    systems = (*results.ranking, *results.outside)
    reasons = {found.reason for row in systems for each in COMPARISONS if (found := row.comparison(each))}
    if isinstance(results, Results) and (mattered := wording.importances(results)):
        say(f"{mattered}\n")
    for reason, why in wording.WHY_NO_VERDICT.items():
        if reason in reasons:
            say(f"No verdict: {why[0].lower()}{why[1:]}")
    if results.add_seeds:
        say(f"{wording.ADD_SEEDS}\n  {results.add_seeds}\n")
    if cut := wording.data_warning(results):
        say(f"{cut}\n")
    say(f"Signature of the {shown} scores: {results.signatures[shown]}")


def _print_heading(results: Results | Evaluation, splits: list[str]) -> None:
    sizes = ", ".join(f"{results.images[name]:,} {name}" for name in splits)
    if isinstance(results, Evaluation) and results.ranked_by:
        say(f"\n{results.name}, in the source run's order ({sizes} images). Nothing was chosen on this dataset.")
        if left_out := wording.left_out(results):
            say(left_out)
    else:
        order = "ranked by validation CIDEr" if "val" in splits else "in the run's own order"
        if any(row.settings.folds for row in results.ranking):
            order = "ranked by cross-validation within the training split"
        say(f"\n{results.name}, {order} ({sizes} images)")
    say(wording.decoding(results))


def _ranking_table(named: Mapping[str, Configuration], trials: Mapping[str, Trial], splits: list[str]) -> Table:
    has_folds = any(row.settings.folds for row in named.values())

    def scores(entry: Scored, folds_cider: float | None) -> list[str]:
        cells = [number(folds_cider)] * has_folds
        for split in splits:
            deviation = entry.deviation(split) if isinstance(entry, Configuration) else None
            cells.append(number(entry.score(split)) + ("" if deviation is None else f" ±{deviation:.2f}"))
        return [*cells, interval(entry.interval(splits[-1]), ".2f")]

    def outcome(trial: Trial, folds_cider: float | None = None) -> list[str]:
        if trial.status != "complete":
            when = "at" if trial.status == "stopped" else "after"
            return [trial.status + f" {when} epoch {trial.epochs}" * bool(trial.epochs)]
        return [trial.status, f"{number(trial.best_epoch, 'd')}/{trial.epochs}", *scores(trial, folds_cider)]

    titles = (f"{name}\nCIDEr" for name in [*["cross-val"] * has_folds, *splits])
    table = new_table("trial", "status", "best\nepoch", *titles, "its 95%\ninterval")
    table.columns[1].no_wrap = False
    for name, row in named.items():
        seeds = [trials[key] for key in row.trials]
        if len(seeds) == 1:
            add_row(table, name, *outcome(seeds[0], row.folds_cider))
            continue
        add_row(table, name, row.status, *[count(row.seeds, "seed"), *scores(row, row.folds_cider)] * row.is_scored)
        for trial in seeds:
            add_row(table, f"     seed {trial.config['seed']}", *outcome(trial))
    return table


def _scores_table(named: Mapping[str, Scored], split: str) -> Table:
    rows = {name: row for name, row in named.items() if row.scores(split)}
    metrics = {
        key: metric.title
        for key, metric in METRICS.items()
        if metric.in_summary and any(row.score(split, key) is not None for row in rows.values())
    }
    table = new_table("", *metrics.values(), *(title for title, _, _ in _CAPTION_COLUMNS))
    for name, row in rows.items():
        statistics = (number(row.statistic(split, key), style) for _, key, style in _CAPTION_COLUMNS)
        add_row(table, name, *(number(row.score(split, metric)) for metric in metrics), *statistics)
    return table


def _print_tests(
    named: Mapping[str, Tested], against: Against, other: str, split: str, controls: Mapping[str, str]
) -> None:
    """`controls` has each configuration's name, by its first trial."""
    comparisons = {name: comparison for name, row in named.items() if (comparison := row.comparison(against))}
    if not (tests := [test for comparison in comparisons.values() if (test := comparison.on(split))]):
        for reason, times in Counter(map(wording.why_untested, comparisons.values())).items():
            say(f"{count(times, 'configuration')} had no significance test: {reason}.")
        return
    verdicts = sum(bool(test.verdict) for test in tests)
    corrected = f"; p is corrected for {count(verdicts, 'comparison')}" if verdicts else ""
    say(f"CIDEr on the {split} split against {other}{corrected}")
    test_columns = ["95% interval", "p"] if verdicts else []
    table, untested = new_table("", "control", "difference", *test_columns, "verdict"), ["-" for _ in test_columns]
    table.columns[1].no_wrap = table.columns[-1].no_wrap = False
    table.columns[1].justify, table.columns[1].overflow = "left", "fold"
    for label, comparison in comparisons.items():
        names = (
            label,
            (controls[comparison.control[0]] if comparison.control else "-") + wording.about_control(comparison),
        )
        if not (test := comparison.on(split)):
            add_row(table, *names, "-", *untested, f"untested: {wording.why_untested(comparison)}")
        elif test.verdict and test.corrected_p_value is not None:
            add_row(table, *names, *difference(vars(test)), p_value(test.corrected_p_value), test.verdict)
        else:
            add_row(table, *names, difference(vars(test))[0], *untested, f"no verdict: {comparison.reason}")
    out.print(table, "")
