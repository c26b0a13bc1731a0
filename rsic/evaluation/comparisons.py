"""Whether each configuration's CIDEr differs from that of its `pce` control, and from that of its ablation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from rsic.metrics.scores import Measurement
from rsic.metrics.significance import holm, paired_test, verdict
from rsic.spec.registry import parts_of
from rsic.spec.settings import TrialConfig, what_is_set
from rsic.store import Json

Runs = Mapping[str, Mapping[str, Measurement]]

FIELDS = ("against_control", "against_ablation")
ONE_SEED = "one seed"
ONE_FINE_TUNING = "the backbone was fine-tuned with one seed"
ONE_GROUP = "the split has one image, or one group of images"
NO_TEST = dict.fromkeys(("interval", "p_value", "corrected_p_value", "verdict"))

_SPLITS = ("val", "test")


def compare(ranking: Sequence[Json], runs: Runs) -> None:
    """Give each row its `FIELDS`: None with no such control; else a gap on each split, a `reason`, or both."""
    configs = [TrialConfig(**row["config"]) for row in ranking]
    controls = {place: ranking[control] for place, control in _loss_controls(configs).items()}
    for place, (row, config) in enumerate(zip(ranking, configs, strict=True)):
        needs_control = config.loss and not config.is_control
        row["against_control"] = _test(row, controls.get(place), runs) if needs_control else None
        row["against_ablation"] = None
    for place, (name, control) in _ablation_controls(configs).items():
        ranking[place]["against_ablation"] = {"without": name, **_test(ranking[place], ranking[control], runs)}
    for field in FIELDS:
        withhold_verdicts(ranking, field)
        correct(ranking, field)


def withhold_verdicts(ranking: Sequence[Json], field: str) -> bool:
    """Leave only the gap where it may be the luck of one seed. Gives whether there is such a gap."""
    by_trials, found = {tuple(row["trials"]): row for row in ranking}, False
    for row in ranking:
        comparison = row.get(field) or {}
        if "control" in comparison and (reason := _why_luck(row, by_trials[tuple(comparison["control"])])):
            comparison |= {split: comparison[split] | NO_TEST for split in _SPLITS if split in comparison}
            comparison["reason"], found = reason, True
    return found


def correct(ranking: Sequence[Json], field: str) -> None:
    """Give the verdicts. Holm's correction counts only the tests that get one."""
    tested = [row[field] for row in ranking if row.get(field) and "reason" not in row[field]]
    for split in _SPLITS:
        tests = [comparison[split] for comparison in tested if split in comparison]
        for test, corrected in zip(tests, holm([test["p_value"] for test in tests]), strict=True):
            test |= {"corrected_p_value": corrected, "verdict": verdict(test["difference"], corrected)}


def tested_pairs(configs: Sequence[TrialConfig]) -> list[tuple[int, int]]:
    """The places of each configuration that is tested, and of a control that it is tested against."""
    ablations = [(place, control) for place, (_, control) in _ablation_controls(configs).items()]
    return [*_loss_controls(configs).items(), *ablations]


def _loss_controls(configs: Sequence[TrialConfig]) -> dict[int, int]:
    controls = {_all_but_the_loss(config): place for place, config in enumerate(configs) if config.is_control}
    wanted = {place: _all_but_the_loss(c) for place, c in enumerate(configs) if c.loss and not c.is_control}
    return {place: controls[settings] for place, settings in wanted.items() if settings in controls}


def _ablation_controls(configs: Sequence[TrialConfig]) -> dict[int, tuple[str, int]]:
    """With what the control lacks."""
    places, found = {repr(config): place for place, config in enumerate(configs)}, {}
    for place, config in enumerate(configs):
        if present := [(name, places[repr(each)]) for name, each in _ablations(config) if repr(each) in places]:
            found[place] = present[0]
    return found


def _ablations(config: TrialConfig) -> list[tuple[str, TrialConfig]]:
    """What each leaves out, and its settings, in order of preference."""
    found = [("scst", config.first_stage)] if config.first_stage else []
    if config.model == "retrieval":
        found.append(("T", replace(config, model="transformer", search=None)))
    if config.plugin == "vt":
        found.append(("T", replace(config, plugin="v", search=None)))
    if config.plugin != "none":
        bare = replace(config, plugin="none", search=None, layers=None, heads=None, feed_forward_size=None)
        found += [("plugin", bare), ("plugin", replace(bare, features="pooled", grid_size=None))]
    if config.label_smoothing:
        found.append(("label smoothing", replace(config, label_smoothing=0.0)))
    if config.views > 1:
        found.append(("views", replace(config, views=1)))
    if config.adapt_epochs:
        found.append(("adaptation", replace(config, adapt_epochs=0, adapt_learning_rate=None)))
    if parts := parts_of(config.backbone):
        found.append((parts[-1], replace(config, backbone="+".join(parts[:-1]))))
    return found


def _why_luck(row: Json, control: Json) -> str | None:
    ours, theirs = (TrialConfig(**side["config"]) for side in (row, control))
    # Fine-tuning draws at random, and all of a spec's seeds share its one result. A backbone on both sides is a given.
    if ours.adapt_epochs and (ours.backbone, ours.adapt_epochs) != (theirs.backbone, theirs.adapt_epochs):
        return ONE_FINE_TUNING
    return ONE_SEED if ours.is_trained and row["seeds"] == 1 else None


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
        if "cider" not in first.reasons and len(first.by_group()) > 1
    }
    return {"control": control["trials"], **tests} if tests else {"reason": ONE_GROUP}


def _all_but_the_loss(config: TrialConfig) -> str:
    return repr(what_is_set(replace(config, loss=None, gamma=None, loss_args={})))
