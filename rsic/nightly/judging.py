"""Whether a night is worse or slower than the baseline."""

from dataclasses import asdict, dataclass, field
from statistics import fmean

from rsic.data.dataset import Dataset
from rsic.data.tokeniser import Tokeniser
from rsic.errors import some
from rsic.metrics.scores import Scorer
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


@dataclass
class Judgement:
    quality: list[Json] = field(default_factory=list)
    speed: list[Json] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """What has regressed."""
    notes: list[str] = field(default_factory=list)


def judge(night: Json, baseline: Json, dataset: Dataset) -> Judgement:
    """Both have their `captions`, of the validation images of `dataset`."""
    judgement = Judgement()
    _judge_quality(night["captions"], baseline["captions"], dataset, judgement)
    if night["hardware"] == baseline["hardware"]:
        _judge_speed(night["measures"]["seconds"], baseline["measures"]["seconds"], judgement)
    else:
        judgement.notes.append("speed was not compared: the baseline ran on other hardware. --accept makes a new one.")
    return judgement


def _judge_quality(ours: Json, theirs: Json, dataset: Dataset, judgement: Judgement) -> None:
    images, tokeniser = dataset.split("val"), Tokeniser.of(dataset)
    scorer = Scorer([image.captions for image in images])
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
        seeds = min(len(ours[our_label]), len(theirs[their_label]))
        now, before = (
            [scorer.measure([tokeniser(captions[str(image.id)]) for image in images]) for captions in runs[:seeds]]
            for runs in (ours[our_label], theirs[their_label])
        )
        new, old = ([run.score("cider") for run in runs] for runs in (now, before))
        row = {
            "label": name,
            "val_cider": fmean(new),
            "baseline": fmean(old),
            **asdict(paired_test(now, before, "cider")),
        }
        judgement.quality.append(row | {"every_seed_fell": seeds >= FEWEST_SEEDS and max(new) < min(old)})
    for row, p_value in zip(judgement.quality, holm([row["p_value"] for row in judgement.quality]), strict=True):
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
