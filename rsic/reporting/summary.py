"""The summary at the top of a report: the best configuration, its scores, and its test against the control."""

from collections import Counter
from dataclasses import dataclass, field

from rsic.errors import count
from rsic.evaluation.comparisons import STOPPED
from rsic.evaluation.results import Comparison, Configuration
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.formatting import difference, interval, number, p_value, tally
from rsic.reporting.view import View
from rsic.store import Json


@dataclass(frozen=True)
class Summary:
    title: str
    lead: str
    scores: list[tuple[str, str, str]] = field(default_factory=list)
    """Each metric's title, score and confidence interval."""
    verdict: str = ""
    evidence: str = ""
    remarks: list[str] = field(default_factory=list)


def summary_of(view: View) -> Summary:
    if view.live:
        return _live_summary(view, view.live)
    if not (row := view.chosen):
        return Summary("No configuration has finished", _counts(view), remarks=_warnings(view))
    split = view.split
    kind = "finished configuration" if row.is_finished and view.ranked != view.ranking else "configuration"
    among = f"Chosen among {count(len(view.ranked), kind)} by {view.ranked_by} ({number(row.merit)})."
    seeds = f", as the mean of {row.seeds} seeds" * (row.seeds > 1)
    lead = (
        f"{among if len(view.ranked) > 1 else f'This is the only {kind}.'} Its scores on "
        f"{view.results.images[split]:,} {wording.SPLIT_NAMES[split]} images{seeds}, with 95% confidence intervals:"
    )
    scores = [
        (metric.title, number(row.score(split, name)), interval(row.interval(split, name)))
        for name, metric in ({"cider": METRICS["cider"]} | METRICS).items()  # CIDEr comes first
        if metric.in_summary and row.score(split, name) is not None
    ]
    return Summary(view.labels(row.config), lead, scores, *_verdict(view, row), [_copying(view, row), *_warnings(view)])


def _live_summary(view: View, status: Json) -> Summary:
    remarks = [f"{'Current' if status['holder'] else 'Last'} stage: {status['stage']}."] if status["stage"] else []
    remarks += ["The run was interrupted. The same rsic run command resumes it."] * (not status["holder"])
    if not (row := view.chosen):
        return Summary("No trial has a score yet", _counts(view), remarks=remarks)
    score = (view.ranked_by, number(row.merit), "best epoch so far")
    return Summary(view.labels(row.config), f"It leads so far. {_counts(view)}", [score], remarks=remarks)


def _counts(view: View) -> str:
    return f"Trials: {tally(Counter(trial.status for trial in view.trials)) or 'none yet'}."


def _verdict(view: View, row: Configuration) -> tuple[str, str]:
    if row.against_control:
        return _describe(view, row.against_control, "It", "the pce control")
    others = [(other, other.against_control) for other in view.ranking if other.against_control]
    for other, comparison in others:
        if comparison.control == row.trials:
            subject = f"The pce control ranks first. The best other loss, {view.labels(other.config)},"
            return _describe(view, comparison, subject, "the control")
    if ablation := row.against_ablation:
        return _describe(view, ablation, "It", f"the same configuration without {ablation.without}")
    if row.settings.is_zero_shot:
        return "", "It is the pretrained model without any training, so there is no control to test it against."
    if not row.settings.is_control:
        return "", "It is fitted without a loss function, so there is no control to test it against."
    if any(comparison.reason == STOPPED for _, comparison in others):
        evidence = f"The other losses were stopped early, so none is tested. {wording.FINISH}"
        return "The pce control ranks first.", evidence
    return "", "It uses ordinary cross entropy (pce), and there is no result of another loss to test against it."


def _describe(view: View, comparison: Comparison, subject: str, other: str) -> tuple[str, str]:
    if not (test := comparison.on(view.split)):
        return "", f"{subject} was not tested against {other}: {wording.why_untested(comparison)}."
    gap, bounds = difference(vars(test))
    if not test.verdict or test.corrected_p_value is None:
        why = wording.WHY_NO_VERDICT[comparison.reason]
        return "There is no verdict.", f"{subject} differs from {other} by {gap} CIDEr. {why}"
    claim = {"better": "is better than", "worse": "is worse than"}.get(test.verdict, "does not clearly differ from")
    corrected = p_value(test.corrected_p_value)
    return f"{subject} {claim} {other}.", f"CIDEr {gap} (95% interval {bounds}; corrected p {corrected})."


def _copying(view: View, row: Configuration) -> str:
    nearest = max(each.score(view.split) or 0 for each in view.results.baselines if each.name == "nearest")
    is_unbeaten = (cider := row.score(view.split)) is not None and round(cider, 3) <= round(nearest, 3)
    return (
        f"{row.statistic(view.split, 'copied'):.0%} of its captions are identical to a training caption. "
        f"Copying a caption from the nearest training image scores a CIDEr of {nearest:.3f}"
        f"{', so the model does no better than copying' * is_unbeaten}."
    )


def _warnings(view: View) -> list[str]:
    warnings = []
    if view.results.status != "complete":
        warnings.append(f"The run is incomplete, so the best configuration may change. {_counts(view)}")
    if view.split == "val":
        warnings.append(
            "The test split was not scored, and validation scores are biased upward by selection. "
            "When you have chosen a configuration, run again with --set test=true. No trial is trained again."
        )
    return warnings
