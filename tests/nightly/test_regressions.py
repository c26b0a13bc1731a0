import numpy as np
import pytest

from rsic.data.loading import load_dataset
from rsic.nightly.regressions import BEST, find_regressions, verdict_of
from tests.helpers import draw_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    draw_dataset(folder := tmp_path_factory.mktemp("nights"), 600)
    return load_dataset(str(folder))


def record(dataset, seed, skills, seconds=1.0, epochs=50, processor="one", seeds=5):
    """A model of skill s gives an image its own caption with that chance, give or take seed noise."""
    random, images = np.random.default_rng(seed), dataset.split("val")

    def captions(skill):
        sources = [image if random.random() < skill else images[random.integers(len(images))] for image in images]
        return {str(image.id): " ".join(source.captions[0]) for image, source in zip(images, sources, strict=True)}

    runs = {label: [captions(skill + random.normal(0, 0.03)) for _ in range(seeds)] for label, skill in skills.items()}
    return {
        "captions": runs,
        "hardware": processor,
        "measures": {"seconds": {"an epoch": {"each": seconds, "times": epochs}}},
    }


def test_other_seeds_are_quiet_and_a_planted_drop_is_caught(dataset):
    def alarms(skill):
        pairs = ((record(dataset, n, {"a": skill}), record(dataset, 100 + n, {"a": 0.8})) for n in range(20))
        return sum(bool(find_regressions(*pair, dataset).reasons) for pair in pairs)

    assert alarms(0.8) <= 1 and alarms(0.95) == 0 and alarms(0.5) == 20


def test_a_collapse_is_caught_with_few_seeds_among_many_configurations(dataset):
    skills = dict.fromkeys("abcdefghijklmnopqrst", 0.8)
    current, baseline = record(dataset, 0, skills | {"t": 0.0}), record(dataset, 0, skills)
    baseline["captions"]["t"] = [record(dataset, 1, {"t": skill})["captions"]["t"][0] for skill in (0.3, 0.6, 1.0)]
    findings = find_regressions(current, baseline, dataset)
    assert findings.quality[-1]["corrected_p_value"] > 0.05
    assert ["of t fell" in reason and "every seed" in reason for reason in findings.reasons] == [True]


@pytest.mark.parametrize("skill", [0.1, 1.0])
@pytest.mark.parametrize(
    ("label", "seeds_now", "seeds_before", "reason"),
    [
        ("a", 1, 1, "one seed"),
        ("a", 1, 5, "one seed"),
        ("a", 5, 1, "the baseline has one seed"),
        ("consensus a adapt_epochs=5", 1, 1, "the backbone was fine-tuned with one seed"),
    ],
)
def test_one_seed_on_either_side_gives_the_gap_and_no_verdict(dataset, skill, label, seeds_now, seeds_before, reason):
    current, baseline = (
        record(dataset, 0, {label: skill}, seeds=seeds_now),
        record(dataset, 1, {label: 0.6}, seeds=seeds_before),
    )
    (row,) = (findings := find_regressions(current, baseline, dataset)).quality
    assert (row["verdict"], row["p_value"], row["interval"], row["reason"]) == (None, None, None, reason)
    assert row["difference"] == row["val_cider"] - row["baseline"] and abs(row["difference"]) > 1
    assert findings.reasons == [] and f"({row['difference']:+.3f}). No verdict" in findings.notes[0]


def test_a_fit_needs_no_seeds_and_is_corrected_for_no_gap_that_lacks_a_verdict(dataset):
    current, baseline = (record(dataset, n, {"consensus a": s, "b": s}, seeds=1) for n, s in enumerate((0.3, 0.8)))
    fit, trained = find_regressions(current, baseline, dataset).quality
    assert (fit["verdict"], trained["verdict"], fit["corrected_p_value"]) == ("regressed", None, fit["p_value"])


def test_a_fit_is_compared_with_every_seed_of_a_trained_winner(dataset):
    fit, trained = record(dataset, 0, {"consensus a": 0.3}, seeds=1), record(dataset, 1, {"b": 0.8})
    (row,) = find_regressions(fit, trained, dataset).quality
    assert (row["verdict"], row["baseline"]) == (
        "regressed",
        find_regressions(trained, trained, dataset).quality[0]["baseline"],
    )


def test_seeds_that_one_side_lacks_are_left_out_with_a_note(dataset):
    findings = find_regressions(record(dataset, 0, {"a": 0.3}, seeds=3), record(dataset, 1, {"a": 0.8}), dataset)
    assert findings.quality[0]["verdict"] == "regressed" and "only the first 3" in findings.notes[0]


def test_a_changed_spec_is_compared_by_its_best(dataset):
    findings = find_regressions(record(dataset, 0, {"new": 0.3}), record(dataset, 1, {"old": 0.8}), dataset)
    assert [(row["label"], row["verdict"]) for row in findings.quality] == [(BEST, "regressed")]
    assert "new" in findings.notes[0] and "old" in findings.notes[1]


@pytest.mark.parametrize(
    ("current", "is_slower"),
    [
        ({"seconds": 1.2}, False),
        ({"seconds": 1.05**5}, True),  # five nightly runs, none much slower than the one before
        ({"seconds": 2, "epochs": 2}, False),
        ({"seconds": 2, "processor": "another"}, False),
    ],
    ids=str,
)
def test_speed_is_held_to_the_baseline_on_like_hardware(dataset, current, is_slower):
    findings = find_regressions(record(dataset, 0, {"a": 0.8}, **current), record(dataset, 0, {"a": 0.8}), dataset)
    assert ["times as long" in reason for reason in findings.reasons] == [True] * is_slower
    assert bool(findings.notes) == ("processor" in current)


def test_a_collapse_that_two_seeds_cannot_prove_does_not_pass(dataset):
    current, baseline = record(dataset, 0, {"a": 0.0}, seeds=2), record(dataset, 0, {"a": 0.8})
    baseline["captions"]["a"] = [record(dataset, 1, {"a": skill})["captions"]["a"][0] for skill in (0.5, 1.0)]
    (row,) = (findings := find_regressions(current, baseline, dataset)).quality
    assert row["verdict"] is None and verdict_of(findings.reasons, [row["reason"]]) == "inconclusive"
