"""A run's results as tables: the ranking, every score beside the baselines, and the tests against the control."""

from collections import Counter
from collections.abc import Mapping

from rich.table import Table

from rsic.cli.console import add_row, new_table, out, say
from rsic.errors import count
from rsic.evaluation.comparisons import FIELDS
from rsic.evaluation.ranking import is_scored
from rsic.metrics.scores import METRICS
from rsic.reporting import wording
from rsic.reporting.wording import baseline_name, decoding, difference, interval, number, p_value, why_untested
from rsic.spec.labels import Labels
from rsic.spec.registry import is_trained
from rsic.store import Json


def print_results(results: Json) -> None:
    """Of a run or an evaluation."""
    labels = Labels(trial["config"] for trial in results["trials"])
    named = {
        f"{rank}. " * is_scored(row) + labels(row["config"]): row for rank, row in enumerate(results["ranking"], 1)
    }
    trials = {trial["id"]: trial for trial in results["trials"]}
    if not any(map(is_scored, named.values())):
        say(f"\n{results['name']}: no configuration has finished.")
        for name, row in named.items():
            say(f"  {name}: {wording.progress(row, trials)}")
        return

    splits = list(results["signatures"])
    shown = splits[-1]  # the test split, unless it is out of sight
    _print_heading(results, splits)
    out.print(_ranking(named, trials, splits))
    for note in wording.unranked(results["ranking"]):
        say(note)
    if any(trial["best_epoch"] == 0 for trial in results["trials"]):
        say("Best epoch 0: SCST did not raise validation CIDEr, so the first stage's model is kept.")
    if shown in (results.get("groups") or {}):
        say(f"Intervals are over {wording.resampled(results, shown)}.")
    say("± is the standard deviation over seeds.\n" if len(results["trials"]) > len(named) else "")

    if results["baselines"]:
        say(f"On the {shown} split, beside the baselines")
        baselines = {baseline_name(row): row for row in results["baselines"]}
        out.print(_details(named, baselines, shown))
        constant, reference = wording.caption(results["baselines"][0]["caption"]), results["baselines"][-1]
        say(f'The constant caption is "{constant}". Copied: the share that stands word for word in training.')
        say('Loose: the share that ends on a word like "a" or "with".')
        caveat = "it has one reference fewer to match, so its signature differs."
        say(f"* Each reference in turn against the rest: {reference.get('reason', caveat)}\n")

    _print_tests(named, "against_control", "the pce control", shown)
    _print_tests(named, "against_ablation", "the same without one part", shown)
    reasons = {(row[field] or {}).get("reason") for row in named.values() for field in FIELDS}
    for reason, why in wording.WHY_NO_VERDICT.items():
        if reason in reasons:
            say(f"No verdict: {why[0].lower()}{why[1:]}")
    if command := results.get("add_seeds"):
        say(f"{wording.ADD_SEEDS}\n  {command}\n")
    if cut := wording.cut_captions(results):
        say(f"{cut}\n")
    say(f"Signature of the {shown} scores: {results['signatures'][shown]}")


def _print_heading(results: Json, splits: list[str]) -> None:
    sizes = ", ".join(f"{results['images'][name]:,} {name}" for name in splits)
    order = "ranked by validation CIDEr" if "val" in splits else "in the run's own order"
    if any("folds_cider" in row for row in results["ranking"]):
        order = "ranked by cross-validation within the training split"
    if is_transfer := results.get("ranked_by") == "the source run":
        order = "in the source run's order"
    say(f"\n{results['name']}, {order} ({sizes} images){'. Nothing was chosen on this dataset.' * is_transfer}")
    if left_out := [f"{images:,} {name}" for name, images in (results.get("left_out") or {}).items() if images]:
        say(f"Images left out, because the models trained on them: {', '.join(left_out)}.")
    has_decoder = any(is_trained(trial["config"]["model"]) for trial in results["trials"])
    say(decoding(results.get("settings") or results["spec"] | {"max_words": None}, has_decoder))


def _print_tests(named: Mapping[str, Json], field: str, rival: str, split: str) -> None:
    tested = {name: row[field] for name, row in named.items() if row[field]}
    if gaps := [comparison[split] for comparison in tested.values() if split in comparison]:
        verdicts = sum(bool(test["verdict"]) for test in gaps)
        corrected = f"; p is corrected for {count(verdicts, 'comparison')}" * bool(verdicts)
        say(f"CIDEr on the {split} split against {rival}{corrected}")
        out.print(_comparisons(tested, split, bool(verdicts)))
        say()
    else:
        for reason, times in Counter(map(why_untested, tested.values())).items():
            say(f"{count(times, 'configuration')} had no significance test: {reason}.")


def _ranking(named: Mapping[str, Json], trials: Mapping[str, Json], splits: list[str]) -> Table:
    def scores(row: Json) -> list[str]:
        spreads = [row.get("spread", {}).get(name, {}).get("cider") for name in splits]
        means = [number(row[name].get("cider")) for name in splits]
        cells = [mean if sd is None else f"{mean} ±{sd:.2f}" for mean, sd in zip(means, spreads, strict=True)]
        cells[:0] = [number(folds_of.get(row.get("id")))] * bool(folds_of)
        return [*cells, interval(row["intervals"].get(splits[-1], {}).get("cider"), ".2f")]

    def outcome(trial: Json) -> list[str]:
        if trial["status"] != "complete":
            return [trial["status"] + f" at epoch {trial['epochs']}" * bool(trial["epochs"])]
        return [trial["status"], f"{number(trial['best_epoch'], 'd')}/{trial['epochs']}", *scores(trial)]

    folds_of = {row["trials"][0]: row["folds_cider"] for row in named.values() if "folds_cider" in row}
    titles = (f"{name}\nCIDEr" for name in [*["folds'"] * bool(folds_of), *splits])
    table = new_table("trial", "status", "best\nepoch", *titles, "its 95%\ninterval")
    table.columns[1].no_wrap = False
    for name, row in named.items():
        seeds = [trials[key] for key in row["trials"]]
        if len(seeds) == 1:
            add_row(table, name, *outcome(seeds[0]))
            continue
        add_row(table, name, row["status"], *([count(row["seeds"], "seed"), *scores(row)] if is_scored(row) else []))
        for trial in seeds:
            add_row(table, f"     seed {trial['config']['seed']}", *outcome(trial))
    return table


def _details(named: Mapping[str, Json], baselines: Mapping[str, Json], split: str) -> Table:
    rows = {name: row for name, row in {**named, **baselines}.items() if row[split]}
    wanted = ("bleu4", "meteor", "rouge_l", "cider", "spice")
    metrics = [metric for metric in wanted if any(row[split][metric] is not None for row in rows.values())]
    table = new_table("", *(METRICS[metric].title for metric in metrics), "copied", "distinct", "words", "loose")
    for name, row in rows.items():
        captions = row["captions"].get(split, {})
        described = [
            number(captions.get(k), style)
            for k, style in [("copied", ".0%"), ("distinct", ",.0f"), ("mean_length", ".1f"), ("loose_ends", ".0%")]
        ]
        add_row(table, name, *(number(row[split][metric]) for metric in metrics), *described)
    return table


def _comparisons(tested: Mapping[str, Json], split: str, has_verdicts: bool) -> Table:
    table = new_table("", "gap", *["95% interval", "p"] * has_verdicts, "verdict")
    table.columns[-1].no_wrap = False
    untested = ["-", "-"] * has_verdicts
    for label, comparison in tested.items():
        name = f"{label}, against no {comparison['without']}" if "without" in comparison else label
        if not (test := comparison.get(split)):
            add_row(table, name, "-", *untested, f"untested: {why_untested(comparison)}")
        elif test["verdict"]:
            add_row(table, name, *difference(test), p_value(test["corrected_p_value"]), test["verdict"])
        else:
            add_row(table, name, difference(test)[0], *untested, f"no verdict: {comparison['reason']}")
    return table
