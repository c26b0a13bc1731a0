"""Whether each configuration's CIDEr differs from that of its `pce` control."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from rsic.metrics.scores import Measurement
from rsic.metrics.significance import holm, paired_test, verdict
from rsic.spec import TrialConfig
from rsic.sweep.scoreboard import Json

Runs = Mapping[str, Mapping[str, Measurement]]


def against_controls(ranking: Sequence[Json], runs: Runs) -> list[Json | None]:
    """For each row of a ranking: None for a control, a `reason` if it cannot be tested, or a test on each split."""
    controls = {_all_but_the_loss(row): row for row in ranking if _is_control(row)}
    found = [None if _is_control(row) else _test(row, controls.get(_all_but_the_loss(row)), runs) for row in ranking]
    for split in ("val", "test"):
        tests = [comparison[split] for comparison in found if comparison and split in comparison]
        for test, corrected in zip(tests, holm([test["p_value"] for test in tests]), strict=True):
            test |= {"corrected_p_value": corrected, "verdict": verdict(test["difference"], corrected)}
    return found


def _test(row: Json, control: Json | None, runs: Runs) -> Json:
    if control is None:
        return {"reason": "the sweep has no pce control"}
    if row["status"] == "stopped":
        return {"reason": "stopped early"}
    for side, reason in ((row, "unfinished"), (control, "its control is unfinished")):
        if side["status"] != "complete" or side["seeds"] < len(side["trials"]):
            return {"reason": reason}
    # Both list their trials in the order of the spec's seeds, which pairs them.
    ours, theirs = ([runs[key] for key in side["trials"]] for side in (row, control))
    tests = {
        split: asdict(paired_test([run[split] for run in ours], [run[split] for run in theirs], "cider"))
        for split, first in ours[0].items()
        if "cider" not in first.reasons
    }
    return {"control": control["trials"], **tests} if tests else {"reason": "one image has no CIDEr"}


def _is_control(row: Json) -> bool:
    return TrialConfig(**row["config"], seed=0).is_control


def _all_but_the_loss(row: Json) -> str:
    return repr(row["config"] | {"loss": None, "gamma": None, "loss_args": None})
