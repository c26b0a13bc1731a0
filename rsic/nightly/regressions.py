"""The tests of whether a nightly run is worse or slower than its baseline."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean

from rsic.data.dataset import Dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import some
from rsic.evaluation.comparisons import NO_TEST, ONE_FINE_TUNING, ONE_GROUP, ONE_SEED
from rsic.metrics.scores import Measurement, Scorer
from rsic.metrics.significance import ALPHA, holm, paired_test, with_equal_seeds
from rsic.store import Json

FEWEST_SEEDS = 3
# Shares of the baseline's CIDEr. A significant drop regresses from the first, and any drop gets a note from the second.
LEAST_DROP, NOTED_DROP = 0.02, 0.1
# With few seeds, a corrected p-value stays high even for a drop as large as this.
COLLAPSE = 0.25
LEAST_SLOWDOWN = 1.25
# A slowdown that costs the run less than this is often only a busy machine.
LEAST_SECONDS_LOST = 3.0
BEST = "the best of each"
"""The stored label of the row that compares the best configurations of the two runs."""
ONE_BASELINE_SEED = "the baseline has one seed"
TOO_FEW_SEEDS = "the drop is large, but there are too few seeds to test it"


@dataclass
class Findings:
    quality: list[Json] = field(default_factory=list)
    speed: list[Json] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """A sentence for each regression."""
    notes: list[str] = field(default_factory=list)


def verdict_of(reasons: list[str], doubts: Iterable[str | None]) -> str:
    """`reasons` are the regressions. `doubts` say why the quality of a configuration has no verdict."""
    return "regressed" if reasons else "inconclusive" if any(doubts) else "passed"


def find_regressions(record: Json, baseline: Json, dataset: Dataset, groups: list[int] | None = None) -> Findings:
    """Both records hold `captions` for the validation images of `dataset`. `groups` are resampled together."""
    findings = Findings()
    _compare_quality(record["captions"], baseline["captions"], dataset, groups, findings)
    if record["hardware"] == baseline["hardware"]:
        _compare_speed(record["measures"]["seconds"], baseline["measures"]["seconds"], findings)
    else:
        findings.notes.append(
            "speed was not compared, because the baseline ran on other hardware. Use --accept to replace it."
        )
    return findings


def why_one_seed(label: str, seeds: int) -> str | None:
    """Why this configuration's score depends on a single seed, if it does. A baseline stores labels, not settings."""
    if " adapt_epochs=" in label:
        return ONE_FINE_TUNING
    return ONE_SEED if seeds == 1 and not label.startswith("consensus ") else None


def why_no_verdict(current: tuple[str, int], baseline: tuple[str, int]) -> str | None:
    """Each argument is a configuration's label and its number of seeds."""
    of_baseline = why_one_seed(*baseline)
    return why_one_seed(*current) or (ONE_BASELINE_SEED if of_baseline == ONE_SEED else of_baseline)


def no_verdict_note(row: Json) -> str:
    gap = "validation CIDEr of {label} is {val_cider:.3f}, against the baseline's {baseline:.3f} ({difference:+z.3f})."
    return f"{gap} No verdict: {{reason}}.".format(**row)


def _compare_quality(
    current: Json, accepted: Json, dataset: Dataset, groups: list[int] | None, findings: Findings
) -> None:
    images, tokenize = dataset.split("val"), ScoringTokenizer.of(dataset)
    scorer = Scorer([image.captions for image in images], groups=groups)
    pairs = {label: (label, label) for label in current if label in accepted}
    if (best_labels := (next(iter(current)), next(iter(accepted)))) not in pairs.values():
        pairs[BEST] = best_labels
    for whose, own, other in (("this run", current, accepted), ("the baseline", accepted, current)):
        if names := some(sorted(own.keys() - other.keys())):
            findings.notes.append(f"only {whose} has {names}. Such a configuration is compared only if it is the best.")

    for name, (label, accepted_label) in pairs.items():
        now, before = (
            [scorer.measure([tokenize(captions[str(image.id)]) for image in images]) for captions in runs]
            for runs in (current[label], accepted[accepted_label])
        )
        reason = why_no_verdict((label, len(now)), (accepted_label, len(before)))
        if not (reason := reason or (ONE_GROUP if len(now[0].by_group()) < 2 else None)):
            now, before = _paired(name, now, before, findings)
        new, old = ([run.score("cider") for run in runs] for runs in (now, before))
        row: Json = {"label": name, "val_cider": fmean(new), "baseline": fmean(old), "reason": reason}
        if reason:
            row |= {"difference": fmean(new) - fmean(old), **NO_TEST, "every_seed_fell": False}
            findings.notes.append(no_verdict_note(row))
        else:
            row |= asdict(paired_test(now, before, "cider"))
            row["every_seed_fell"] = len(new) >= FEWEST_SEEDS and max(new) < min(old)
        findings.quality.append(row)
    tested = [row for row in findings.quality if not row["reason"]]
    for row, p_value in zip(tested, holm([row["p_value"] for row in tested]), strict=True):
        gap, was = row["difference"], row["baseline"]
        has_collapsed = row["every_seed_fell"] and -gap >= COLLAPSE * was
        is_clear = has_collapsed or (p_value < ALPHA and abs(gap) >= LEAST_DROP * was)
        verdict = "no clear change" if not is_clear else "better" if gap > 0 else "regressed"
        row |= {"corrected_p_value": p_value, "verdict": verdict}
        fall = "validation CIDEr of {label} fell from {baseline:.3f} to {val_cider:.3f}".format(**row)
        if verdict == "regressed":
            findings.reasons.append(f"{fall} ({'in every seed' if has_collapsed else f'p = {p_value:.2g}'}).")
        elif -gap > NOTED_DROP * was:
            if -gap >= COLLAPSE * was:  # it must not pass
                row |= {"verdict": None, "reason": TOO_FEW_SEEDS}
            findings.notes.append(f"{fall}, which is not significant with these seeds and images. Add seeds.")


def _paired(
    name: str, now: list[Measurement], before: list[Measurement], findings: Findings
) -> tuple[list[Measurement], list[Measurement]]:
    """Give both sides the same number of seeds."""
    if 1 < (fewest := min(len(now), len(before))) < max(len(now), len(before)):
        counts = f"{len(now)} seeds in this run and {len(before)} in the baseline"
        findings.notes.append(f"{name} has {counts}, so only the first {fewest} are compared.")
    return with_equal_seeds(now, before)


def _compare_speed(current: Json, accepted: Json, findings: Findings) -> None:
    for name in (name for name in current if name in accepted):
        now, before = current[name]["each"], accepted[name]["each"]
        ratio, seconds_lost = now / before, (now - before) * current[name]["times"]
        is_slower = ratio > LEAST_SLOWDOWN and seconds_lost > LEAST_SECONDS_LOST
        verdict = "regressed" if is_slower else "faster" if LEAST_SLOWDOWN * now < before else "no clear change"
        findings.speed.append({"what": name, "seconds": now, "baseline": before, "ratio": ratio, "verdict": verdict})
        if is_slower:
            findings.reasons.append(f"{name} takes {ratio:.2f} times as long: {now:.3g} s instead of {before:.3g} s.")
