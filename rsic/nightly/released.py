"""Records of release 0.1.0, which judged quality from one seed too. They are read under today's rule."""

from rsic.evaluation.comparisons import NO_TEST
from rsic.nightly.judging import BEST, gap_note, verdict_of, why_luck, why_no_verdict
from rsic.store import Json


def without_lucky_verdicts(night: Json, baseline: Json) -> Json:
    quality, reasons, notes = [], night["reasons"], night["notes"]
    for row in night["quality"]:
        if reason := why_no_verdict(_side(night, row["label"]), _side(baseline, row["label"])):
            fall = f"validation CIDEr of {row['label']} fell "
            reasons, notes = ([line for line in lines if not line.startswith(fall)] for lines in (reasons, notes))
            notes.append(gap_note(row | {"reason": reason}))
        quality.append(row | {"reason": reason} | (NO_TEST if reason else {}))
    doubts = [row["reason"] for row in quality] or [why_luck(*_side(night, BEST))]
    return night | {"quality": quality, "reasons": reasons, "notes": notes, "verdict": verdict_of(reasons, doubts)}


def _side(night: Json, label: str) -> tuple[str, int]:
    """A record counts only its winner's seeds. Where that is a fit, the others too are taken to have one."""
    measures = night["measures"]
    return next(iter(measures["val_cider"])) if label == BEST else label, measures["seeds"]
