"""Significance tests of each configuration's CIDEr, against its `pce` control and against its ablation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from rsic.evaluation.results import COMPARISONS, SPLITS, Against, Comparison, Configuration, PairedTest
from rsic.metrics.scores import Measurement
from rsic.metrics.significance import holm, paired_test, verdict
from rsic.spec.registry import parts_of
from rsic.spec.settings import TrialConfig, what_is_set

Runs = Mapping[str, Mapping[str, Measurement]]

ONE_SEED = "one seed"
ONE_FINE_TUNING = "the backbone was fine-tuned with one seed"
ONE_GROUP = "the split has one image, or one group of images"
STOPPED = "stopped early"
NO_TEST = dict.fromkeys(("interval", "p_value", "corrected_p_value", "verdict"))


def compare(ranking: Sequence[Configuration], runs: Runs) -> None:
    """Set each row's `against_control` and `against_ablation`. Each is None where it does not apply."""
    configs = [row.settings for row in ranking]
    controls = {place: ranking[control] for place, control in _loss_controls(configs).items()}
    for place, (row, config) in enumerate(zip(ranking, configs, strict=True)):
        needs_control = config.loss and not config.is_control
        row.against_control = _test(row, controls.get(place), runs) if needs_control else None
        row.against_ablation = None
    for place, (name, control) in _ablation_controls(configs).items():
        ranking[place].against_ablation = replace(_test(ranking[place], ranking[control], runs), without=name)
    for against in COMPARISONS:
        withhold_verdicts(ranking, against)
        set_verdicts(ranking, against)


def withhold_verdicts(ranking: Sequence[Configuration], against: Against) -> bool:
    """Keep only the difference where one random seed may explain it. Returns whether there is such a comparison."""
    by_trials, found = {tuple(row.trials): row for row in ranking}, False
    for row in ranking:
        comparison = row.comparison(against)
        if comparison and comparison.control and (reason := _why_no_verdict(row, by_trials[tuple(comparison.control)])):
            comparison.val, comparison.test = (t and PairedTest(t.difference) for t in map(comparison.on, SPLITS))
            comparison.reason, found = reason, True
    return found


def set_verdicts(ranking: Sequence[Configuration], against: Against) -> None:
    """The Holm correction counts only the tests that get a verdict."""
    comparisons = [comparison for row in ranking if (comparison := row.comparison(against))]
    for split in SPLITS:
        tests = [(test, test.p_value) for each in comparisons if (test := each.on(split)) and test.p_value is not None]
        for (test, _), corrected in zip(tests, holm([p_value for _, p_value in tests]), strict=True):
            test.corrected_p_value, test.verdict = corrected, verdict(test.difference, corrected)


def tested_pairs(configs: Sequence[TrialConfig]) -> list[tuple[int, int]]:
    """Pairs of indices: a configuration, and a control that it is tested against."""
    ablations = [(place, control) for place, (_, control) in _ablation_controls(configs).items()]
    return [*_loss_controls(configs).items(), *ablations]


def _loss_controls(configs: Sequence[TrialConfig]) -> dict[int, int]:
    controls = {_all_but_the_loss(config): place for place, config in enumerate(configs) if config.is_control}
    wanted = {place: _all_but_the_loss(c) for place, c in enumerate(configs) if c.loss and not c.is_control}
    return {place: controls[settings] for place, settings in wanted.items() if settings in controls}


def _ablation_controls(configs: Sequence[TrialConfig]) -> dict[int, tuple[str, int]]:
    """For each configuration that has an ablation: the part that the ablation lacks, and its index."""
    places, found = {repr(config): place for place, config in enumerate(configs)}, {}
    for place, config in enumerate(configs):
        if present := [(name, places[repr(each)]) for name, each in _ablations(config) if repr(each) in places]:
            found[place] = present[0]
    return found


def _ablations(config: TrialConfig) -> list[tuple[str, TrialConfig]]:
    """The possible ablations, in order of preference: the part that each lacks, and its settings."""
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


def _why_no_verdict(row: Configuration, control: Configuration) -> str | None:
    config, other = row.settings, control.settings
    # Fine-tuning is random, and all seeds of a spec share its result. It does not matter if both sides share it too.
    if config.adapt_epochs and (config.backbone, config.adapt_epochs) != (other.backbone, other.adapt_epochs):
        return ONE_FINE_TUNING
    return ONE_SEED if config.is_trained and row.seeds == 1 else None


def _test(row: Configuration, control: Configuration | None, runs: Runs) -> Comparison:
    if control is None:
        return Comparison(reason="the sweep has no pce control")
    if row.status == "stopped":
        return Comparison(reason=STOPPED)
    if not (row.is_finished and control.is_finished):
        return Comparison(reason="its control is unfinished" if row.is_finished else "unfinished")

    def test(split: str) -> PairedTest | None:
        # Both list their trials in the order of the spec's seeds, which pairs them.
        first, second = ([runs[key][split] for key in side.trials if split in runs[key]] for side in (row, control))
        can_test = first and "cider" not in first[0].reasons and len(first[0].by_group()) > 1
        return PairedTest(**asdict(paired_test(first, second, "cider"))) if can_test else None

    on_val, on_test = map(test, SPLITS)
    if not (on_val or on_test):
        return Comparison(reason=ONE_GROUP)
    return Comparison(control=control.trials, val=on_val, test=on_test)


def _all_but_the_loss(config: TrialConfig) -> str:
    return repr(what_is_set(replace(config, loss=None, gamma=None, loss_args={})))
