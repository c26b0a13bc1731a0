"""The summary at the top of a report: the best configuration, its scores, and its test against the control."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from rsic.errors import count
from rsic.evaluation.comparisons import STOPPED
from rsic.evaluation.results import Comparison, Configuration, rival_of
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.formatting import difference, interval, number, p_value, tally
from rsic.reporting.view import View
from rsic.store import Json

Finding = tuple[str, str]
"""A verdict, which may be empty, and its evidence."""


@dataclass(frozen=True)
class Summary:
    title: str
    lead: str
    scores: list[tuple[str, str, str]] = field(default_factory=list)
    """Each metric's title, score and confidence interval."""
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    alert: str = ""
    """That the run is unfinished. The command that resumes it follows."""


def summary_of(view: View) -> Summary:
    if view.live:
        return _live_summary(view, view.live)
    if not (row := view.chosen):
        return Summary("No configuration has finished", _counts(view), alert=_alert(view))
    split, seeds = view.split, f", as the mean of {row.seeds} seeds" * (row.seeds > 1)
    lead = (
        f"{_choice(view, row)} Its scores on {view.results.images[split]:,} {wording.SPLIT_NAMES[split]} "
        f"images{seeds}, with 95% confidence intervals:"
    )
    scores = [
        (metric.title, number(row.score(split, name)), interval(row.interval(split, name)))
        for name, metric in ({"cider": METRICS["cider"]} | METRICS).items()  # CIDEr comes first
        if metric.in_summary and row.score(split, name) is not None
    ]
    remarks = [_copying(view, row), *filter(None, [wording.importances(view.results), _worst_groups(view, row)])]
    if split == "val":
        remarks.append(
            "The test split was not scored, and validation scores are biased upward by selection. "
            "When you have chosen a configuration, run again with --set test=true. No trial is trained again."
        )
    return Summary(view.label(row), lead, scores, list(_findings(view, row)), remarks, _alert(view))


def _choice(view: View, row: Configuration) -> str:
    by, is_partial = f"by {view.ranked_by} ({number(row.merit)})", view.results.status != "complete"
    if not row.is_finished:
        return f"No configuration has finished all its seeds. This one leads {by}."
    kind = "finished configuration" if view.ranked != view.ranking or is_partial else "configuration"
    if len(view.ranked) == 1:
        return f"This is the only {kind}."
    return f"{'It leads the' if is_partial else 'Chosen among'} {count(len(view.ranked), kind)} {by}."


def _live_summary(view: View, status: Json) -> Summary:
    remarks = [f"{'Current' if status['holder'] else 'Last'} stage: {status['stage']}."] if status["stage"] else []
    alert = "" if status["holder"] else f"The run was interrupted. {_how_to_resume(view)}"
    if not (row := view.chosen):
        return Summary("No trial has a score yet", _counts(view), remarks=remarks, alert=alert)
    score = (
        view.ranked_by,
        number(row.merit),
        f"mean of {row.seeds} seeds so far" if row.seeds > 1 else "best epoch so far",
    )
    return Summary(view.label(row), f"It leads so far. {_counts(view)}", [score], remarks=remarks, alert=alert)


def _counts(view: View) -> str:
    return f"Trials: {tally(Counter(trial.status for trial in view.trials)) or 'none yet'}."


def _alert(view: View) -> str:
    if view.results.status == "complete":
        return ""
    state = "was interrupted" if view.results.was_interrupted else "is incomplete"
    is_open = view.results.draws or any(trial.status in ("waiting", "failed") for trial in view.trials)
    outcome = ", so the best configuration may change" if is_open else " before it had stored everything"
    return f"The run {state}{outcome}. {_counts(view)} {_how_to_resume(view)}"


def _how_to_resume(view: View) -> str:
    return wording.RESUME if view.resume else wording.RESUME_AS_BEFORE


def _findings(view: View, row: Configuration) -> Iterator[Finding]:
    control = "the control" if view.results.spec.get("control") else "the pce control"
    tested = [other for other in view.ranked if other.against_control and other.against_control.on(view.split)]
    if row.against_control:
        yield _describe(view, row.against_control, "It", control)
    elif (rival := rival_of(view.ranking)) and rival.against_control:
        subject = f"{control.capitalize()} ranks first. The best that is tested against it, {_ranked(view, rival)},"
        verdict, evidence = _describe(view, rival.against_control, subject, "the control")
        if rival is not view.ranked[1]:
            evidence += " The configurations that rank between the two have another control, or none."
        yield verdict, evidence
    elif not row.against_ablation:
        yield _untested(view, row, control)
    if ablation := row.against_ablation:
        yield _describe(view, ablation, "It", f"the same configuration without {ablation.without}")
    if tested and (comparison := tested[0].against_control) and not (row.against_control or rival_of(view.ranking)):
        yield _describe(
            view, comparison, f"The best configuration that has a control, {_ranked(view, tested[0])},", control
        )
    for system in view.results.outside:
        if comparison := system.against_control:
            other = "the control" if view.results.spec.get("control") else "the best configuration"
            yield _describe(view, comparison, f"The outside system {view.label(system)}", other)


def _ranked(view: View, row: Configuration) -> str:
    return f"{view.label(row)} (rank {view.ranks[row.trials[0]]})"


def _untested(view: View, row: Configuration, control: str) -> Finding:
    is_control = row.settings.is_cross_entropy or view.results.spec.get("control")
    if is_control and any(each.against_control and each.against_control.reason == STOPPED for each in view.ranking):
        return (
            f"{control.capitalize()} ranks first.",
            f"Its rivals were stopped early, so none is tested. {wording.how_to_finish(view.results)}",
        )
    if view.results.spec.get("control"):
        return "", "It is the control, and there is no result of another configuration to test against it."
    if row.settings.is_zero_shot:
        return "", "It is the pretrained model without any training, so it has no control."
    if not is_control:
        return "", "It is fitted without a loss function, so it has no control."
    return "", "It uses ordinary cross entropy (pce), and there is no result of another loss to test against it."


def _describe(view: View, comparison: Comparison, subject: str, other: str) -> Finding:
    if not ((test := comparison.on(view.split)) and (control := view.control_of(comparison))):
        return "", f"{subject} was not tested against {other}: {wording.why_untested(comparison)}."
    gap, bounds = difference(vars(test))
    if not test.verdict or test.corrected_p_value is None:
        why = wording.WHY_NO_VERDICT[comparison.reason]
        return "There is no verdict.", f"{subject} differs from {other}, {view.label(control)}, by {gap} CIDEr. {why}"
    claim = {"better": "is better than", "worse": "is worse than"}.get(test.verdict, "does not clearly differ from")
    evidence = f"95% interval {bounds}; corrected p {p_value(test.corrected_p_value)}"
    return f"{subject} {claim} {other}.", f"CIDEr {gap} against {view.label(control)} ({evidence})."


def _copying(view: View, row: Configuration) -> str:
    nearest = max(each.score(view.split) or 0 for each in view.results.baselines if each.name == "nearest")
    is_unbeaten = (cider := row.score(view.split)) is not None and round(cider, 3) <= round(nearest, 3)
    return (
        f"{row.statistic(view.split, 'copied'):.0%} of the best configuration's captions are identical to a "
        f"training caption. Copying a caption from the nearest training image scores a CIDEr of {nearest:.3f}"
        f"{', so the model does no better than copying' * is_unbeaten}."
    )


def _worst_groups(view: View, row: Configuration) -> str:
    groups = (row.by_group or {}).get(view.split, [])
    worst = ", ".join(f"{each.group} ({number(each.score())})" for each in groups[: min(3, len(groups) - 1)])
    return worst and f"By {view.results.spec['group_by']}, the best configuration's CIDEr is lowest on {worst}."
