"""Whether a night is worse or slower than the baseline."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean

from rsic.data.dataset import Dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import some
from rsic.evaluation.comparisons import NO_TEST, ONE_FINE_TUNING, ONE_GROUP, ONE_SEED
from rsic.metrics.scores import Measurement, Scorer
from rsic.metrics.significance import ALPHA, holm, paired_test
from rsic.store import Json

FEWEST_SEEDS = 3
LEAST_DROP, DOUBTFUL = 0.02, 0.1
# Few seeds keep a corrected p-value high even for a collapse.
COLLAPSE = 0.25
LEAST_SLOWDOWN = 1.25
# Below this in all, a slowdown is a busy moment as often as not.
LEAST_SECONDS_LOST = 3.0
BEST = "the best of each"
ONE_BASELINE_SEED = "the baseline has one seed"


@dataclass
class Judgement:
    quality: list[Json] = field(default_factory=list)
    speed: list[Json] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """What has regressed."""
    notes: list[str] = field(default_factory=list)


def verdict_of(reasons: list[str], doubts: Iterable[str | None]) -> str:
    """From what has regressed, and each reason why a configuration's quality has no verdict."""
    return "regressed" if reasons else "inconclusive" if any(doubts) else "passed"


def judge(night: Json, baseline: Json, dataset: Dataset, groups: list[int] | None = None) -> Judgement:
    """Both have their `captions`, of the validation images of `dataset`, which form these `groups`."""
    judgement = Judgement()
    _judge_quality(night["captions"], baseline["captions"], dataset, groups, judgement)
    if night["hardware"] == baseline["hardware"]:
        _judge_speed(night["measures"]["seconds"], baseline["measures"]["seconds"], judgement)
    else:
        judgement.notes.append("speed was not compared: the baseline ran on other hardware. --accept makes a new one.")
    return judgement


def why_luck(label: str, seeds: int) -> str | None:
    """Why this configuration's score is one random draw. A baseline knows its configurations by their labels alone."""
    if " adapt_epochs=" in label:
        return ONE_FINE_TUNING
    return ONE_SEED if seeds == 1 and not label.startswith("consensus ") else None


def why_no_verdict(tonight: tuple[str, int], baseline: tuple[str, int]) -> str | None:
    """From each side's label and number of seeds."""
    ours, theirs = why_luck(*tonight), why_luck(*baseline)
    return ours or (ONE_BASELINE_SEED if theirs == ONE_SEED else theirs)


def gap_note(row: Json) -> str:
    gap = "validation CIDEr of {label} is {val_cider:.3f}, and the baseline's {baseline:.3f} ({difference:+z.3f})."
    return f"{gap} No verdict: {{reason}}.".format(**row)


def _judge_quality(ours: Json, theirs: Json, dataset: Dataset, groups: list[int] | None, judgement: Judgement) -> None:
    images, tokeniser = dataset.split("val"), ScoringTokenizer.of(dataset)
    scorer = Scorer([image.captions for image in images], groups=groups)
    pairs = {label: (label, label) for label in ours if label in theirs}
    if (winners := (next(iter(ours)), next(iter(theirs)))) not in pairs.values():
        pairs[BEST] = winners
    for whose, labels in (
        ("tonight's run", ours.keys() - theirs.keys()),
        ("the baseline", theirs.keys() - ours.keys()),
    ):
        if labels:
            judgement.notes.append(f"only in {whose}, and so compared only if best: {some(sorted(labels))}.")

    for name, (our_label, their_label) in pairs.items():
        now, before = (
            [scorer.measure([tokeniser(captions[str(image.id)]) for image in images]) for captions in runs]
            for runs in (ours[our_label], theirs[their_label])
        )
        reason = why_no_verdict((our_label, len(now)), (their_label, len(before)))
        if not (reason := reason or (ONE_GROUP if len(now[0].by_group()) < 2 else None)):
            now, before = _paired(name, now, before, judgement)
        new, old = ([run.score("cider") for run in runs] for runs in (now, before))
        row: Json = {"label": name, "val_cider": fmean(new), "baseline": fmean(old), "reason": reason}
        if reason:
            row |= {"difference": fmean(new) - fmean(old), **NO_TEST, "every_seed_fell": False}
            judgement.notes.append(gap_note(row))
        else:
            row |= asdict(paired_test(now, before, "cider"))
            row["every_seed_fell"] = len(new) >= FEWEST_SEEDS and max(new) < min(old)
        judgement.quality.append(row)
    tested = [row for row in judgement.quality if not row["reason"]]
    for row, p_value in zip(tested, holm([row["p_value"] for row in tested]), strict=True):
        gap, was = row["difference"], row["baseline"]
        has_collapsed = row["every_seed_fell"] and -gap >= COLLAPSE * was
        is_clear = has_collapsed or (p_value < ALPHA and abs(gap) >= LEAST_DROP * was)
        verdict = "no clear change" if not is_clear else "better" if gap > 0 else "regressed"
        row |= {"corrected_p_value": p_value, "verdict": verdict}
        fall = "validation CIDEr of {label} fell from {baseline:.3f} to {val_cider:.3f}".format(**row)
        if verdict == "regressed":
            judgement.reasons.append(f"{fall} ({'in every seed' if has_collapsed else f'p = {p_value:.2g}'}).")
        elif -gap > DOUBTFUL * was:
            judgement.notes.append(f"{fall}, which these seeds and images cannot tell from luck. Add seeds.")


def _paired(
    name: str, now: list[Measurement], before: list[Measurement], judgement: Judgement
) -> tuple[list[Measurement], list[Measurement]]:
    """With as many seeds on each side."""
    fewest, most = sorted((len(now), len(before)))
    if fewest == 1:  # a fit draws nothing, so its one run stands for every seed
        return (now * most)[:most], (before * most)[:most]
    if fewest < most:
        counts = f"{len(now)} seeds tonight and {len(before)} in the baseline"
        judgement.notes.append(f"{name} has {counts}, so only the first {fewest} are compared.")
    return now[:fewest], before[:fewest]


def _judge_speed(ours: Json, theirs: Json, judgement: Judgement) -> None:
    for name in (name for name in ours if name in theirs):
        now, before = ours[name]["each"], theirs[name]["each"]
        is_slower = now > LEAST_SLOWDOWN * before and (now - before) * ours[name]["times"] > LEAST_SECONDS_LOST
        verdict = "regressed" if is_slower else "faster" if LEAST_SLOWDOWN * now < before else "no clear change"
        judgement.speed.append(
            {"what": name, "seconds": now, "baseline": before, "ratio": now / before, "verdict": verdict}
        )
        if is_slower:
            judgement.reasons.append(
                f"{name} takes {now / before:.2f} times as long: {now:.3g} s, from {before:.3g} s."
            )
