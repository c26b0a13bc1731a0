"""What a report opens on: the chosen configuration, its scores, and whether it differs from the control."""

from collections import Counter
from dataclasses import dataclass, field

from rsic.errors import count
from rsic.evaluation.ranking import is_finished
from rsic.metrics.scores import METRICS
from rsic.reporting import wording
from rsic.reporting.table import SPLIT_NAMES
from rsic.reporting.view import View, merit
from rsic.reporting.wording import number
from rsic.spec.settings import TrialConfig
from rsic.store import Json


@dataclass(frozen=True)
class Answer:
    title: str
    lead: str
    scores: list[tuple[str, str, str]] = field(default_factory=list)
    """Each one's name, value and interval."""
    verdict: str = ""
    evidence: str = ""
    remarks: list[str] = field(default_factory=list)


def answer_of(view: View) -> Answer:
    if view.standing:
        return _so_far(view, view.standing)
    if not (row := view.chosen):
        return Answer("No configuration has finished", _counts(view), remarks=_warnings(view))
    split, images = view.split, view.results["images"]
    kind = "finished configuration" if is_finished(row) and view.ranked != view.ranking else "configuration"
    among = f"Chosen among {count(len(view.ranked), kind)} by {view.ranked_by} ({number(merit(row))})."
    seeds = f", as the mean of {row['seeds']} seeds" * (row["seeds"] > 1)
    lead = (
        f"{among if len(view.ranked) > 1 else f'The only {kind}.'} "
        f"Its scores on {images[split]:,} {SPLIT_NAMES[split]} images{seeds}, with 95% intervals:"
    )
    scores = [
        (METRICS[metric].title, number(row[split][metric]), wording.interval(row["intervals"][split].get(metric)))
        for metric in ("cider", "bleu4", "meteor", "rouge_l", "spice")
        if row[split].get(metric) is not None
    ]
    return Answer(view.labels(row["config"]), lead, scores, *_verdict(view, row), _context(view, row) + _warnings(view))


def _so_far(view: View, standing: Json) -> Answer:
    remarks = [f"{'Now' if standing['holder'] else 'Last'}: {standing['stage']}."] if standing["stage"] else []
    remarks += ["The run was cut off. The same rsic run command resumes it."] * (not standing["holder"])
    if not (row := view.chosen):
        return Answer("No trial has a score yet", _counts(view), remarks=remarks)
    score = (view.ranked_by, number(merit(row)), "best epoch so far")
    return Answer(view.labels(row["config"]), f"It leads so far. {_counts(view)}", [score], remarks=remarks)


def _counts(view: View) -> str:
    counts = Counter(trial["status"] for trial in view.trials)
    return f"Trials: {', '.join(f'{times:,} {status}' for status, times in counts.items()) or 'none yet'}."


def _verdict(view: View, row: Json) -> tuple[str, str]:
    if comparison := row["against_control"]:
        return _told(view, row, comparison, "the pce control", "It")
    tests = [(other, other["against_control"] or {}) for other in view.ranking]
    if rival := next((other for other, test in tests if test.get("control") == row["trials"]), None):
        name = f"The control itself leads. Its best rival, {view.labels(rival['config'])},"
        return _told(view, rival, rival["against_control"], "it", name)
    if comparison := row.get("against_ablation"):
        return _told(view, row, comparison, f"the same without {comparison['without']}", "It")
    if not TrialConfig(**row["config"]).is_control:
        return "", "It is fitted without a loss function, so there is no control to test it against."
    if any(test.get("reason") == "stopped early" for _, test in tests):
        return "The control itself leads.", f"Its rivals were stopped early, and so are not tested. {wording.FINISH}"
    return "", "It is the pce control, and no other loss ran to its end beside it."


def _told(view: View, row: Json, comparison: Json, other: str, subject: str) -> tuple[str, str]:
    if not (test := comparison.get(view.split)):
        return "", f"{subject} was not tested against {other}: {wording.why_untested(comparison)}."
    gap, bounds = wording.difference(test)
    if not test["verdict"]:
        why = wording.WHY_NO_VERDICT[comparison["reason"]]
        return "There is no verdict.", f"{subject} has a CIDEr gap of {gap} to {other}. {why}"
    claim = {"better": "is better than", "worse": "is worse than"}.get(test["verdict"], "does not clearly differ from")
    evidence = f"CIDEr {gap} (95% interval {bounds}; corrected p {wording.p_value(test['corrected_p_value'])})."
    return f"{subject} {claim} {other}.", evidence


def _context(view: View, row: Json) -> list[str]:
    split = view.split
    nearest = [each[split].get("cider") or 0 for each in view.results["baselines"] if each["name"] == "nearest"]
    copied = f"{row['captions'][split]['copied']:.0%} of its captions stand word for word in training."
    copying = f"Copying from the nearest training image scores a CIDEr of {max(nearest):.3f}"
    is_unbeaten = (cider := row[split].get("cider")) is not None and round(cider, 3) <= round(max(nearest), 3)
    return [f"{copied} {copying}{', so it does no better than copying' * is_unbeaten}."]


def _warnings(view: View) -> list[str]:
    warnings = []
    if view.results["status"] != "complete":
        warnings.append(f"The run is incomplete, so its choice may change. {_counts(view)}")
    if view.split == "val":
        warnings.append(
            "The test split is out of sight, and scores that were chosen on are flattered. "
            "When you have chosen, run again with --set test=true: nothing is trained twice."
        )
    return warnings
