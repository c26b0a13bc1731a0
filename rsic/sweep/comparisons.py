"""Whether each configuration's CIDEr differs from that of its `pce` control, and from that of its ablation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from rsic.components import parts_of
from rsic.config import TrialConfig, what_is_set
from rsic.metrics.scores import Measurement
from rsic.metrics.significance import holm, paired_test, verdict
from rsic.store import Json

Runs = Mapping[str, Mapping[str, Measurement]]


def against_controls(ranking: Sequence[Json], runs: Runs) -> list[Json | None]:
    """For each row of a ranking: None if it needs no control, a `reason` for no test, or a test on each split."""
    configs = [TrialConfig(**row["config"]) for row in ranking]
    controls = {place: ranking[control] for place, control in _loss_controls(configs).items()}
    return _corrected(
        [
            _test(row, controls.get(place), runs) if config.loss and not config.is_control else None
            for place, (row, config) in enumerate(zip(ranking, configs, strict=True))
        ]
    )


def against_ablations(ranking: Sequence[Json], runs: Runs) -> list[Json | None]:
    """The same, against the row that lacks this one's last addition. None if the sweep has no such row."""
    found: list[Json | None] = [None] * len(ranking)
    for place, (name, control) in _ablation_controls([TrialConfig(**row["config"]) for row in ranking]).items():
        found[place] = {"without": name, **_test(ranking[place], ranking[control], runs)}
    return _corrected(found)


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


def _corrected(found: list[Json | None]) -> list[Json | None]:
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


def _all_but_the_loss(config: TrialConfig) -> str:
    return repr(what_is_set(replace(config, loss=None, gamma=None, loss_args={})))
