import re
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from rsic.cli.results import print_results
from rsic.data.ptb import ScoringTokenizer
from rsic.data.splits import Split
from rsic.evaluation.baselines import HeldOut
from rsic.evaluation.results import Configuration, Evaluation, Results, Trial
from rsic.evaluation.results_file import from_json, to_json
from rsic.evaluation.scoreboard import Scoreboard
from rsic.jobs import Work
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.significance import holm
from rsic.store import open_store
from rsic.store.runs import RunFolder
from rsic.sweep.publisher import build_results
from rsic.sweep.stages import Clock
from tests.sweep.test_schedule import resumed, sweep

TEXTS = [f"w{i} x{i} y{i} z{i}" for i in range(40)]
NO_TEST = dict.fromkeys(["interval", "p_value", "corrected_p_value", "verdict"])


def board_of(tmp_path, right):
    """`right[key]` is how many validation and test captions a trial gets right. A right one scores 10."""
    split = Split(list(range(40)), [(tuple(text.split()),) for text in TEXTS], list(range(40)))
    held_out = HeldOut(
        open_store(tmp_path), {"val": split, "test": split}, ScoringTokenizer("ptb", frozenset()), {}, split, {}
    )
    captions = {
        key: {name: TEXTS[:n] + ["no"] * (40 - n) for name, n in zip(held_out.splits, ns, strict=True)}
        for key, ns in right.items()
    }
    return Scoreboard(held_out, captions, ExternalMetrics(False, False))


def results_of(tmp_path, right, stopped=(), **settings):
    schedule = resumed({key: [0] * 2 if key in stopped else [1] * 5 for key in right}, **settings)
    plan = SimpleNamespace(lookups=list, spec=sweep(**settings)[0], splits={}, fingerprint="", salt="", inputs={})
    plan.tasks, plan.made_splits, plan.cut_captions, plan.store = [], None, None, open_store(tmp_path)
    ended = SimpleNamespace(plan=plan, schedule=schedule, folder=RunFolder(plan.store, plan.spec.name))
    ended.clock, ended.work, ended.search = Clock({}), Work(), SimpleNamespace(points=[], importances=lambda: None)
    results = to_json(build_results(ended, board_of(tmp_path, right), "complete"))
    return results | {"images": {"val": 40, "test": 40}}


def twice(right):
    """With a second seed that does as the first."""
    return right | {key.replace("/0", "/1"): scores for key, scores in right.items()}


def printed(results, capsys):
    capsys.readouterr()
    print_results(results)
    return capsys.readouterr().out


def test_ranking_is_by_mean_validation_and_never_by_test(tmp_path):
    right = {"None/0": (36, 40), "None/1": (4, 40), "0.1/0": (22, 9), "0.1/1": (26, 1), "0.2/0": (28, 40)}
    results = results_of(tmp_path, right, ["0.2/0"], gamma=[0.1, 0.2], seed=[0, 1])
    ranking = [(row["config"]["gamma"], row["status"], row["val"].get("cider")) for row in results["ranking"]]
    assert ranking == [(0.1, "complete", approx(6)), (None, "complete", approx(5)), (0.2, "stopped", None)]
    assert [row["spread"]["val"]["cider"] for row in results["ranking"][:2]] == approx([0.5**0.5, 32**0.5])
    assert results["best"]["trial"] == "0.1/1" and results["add_seeds"] is None
    assert [(config["gamma"], config["seed"]) for config in results["skipped"]] == [(0.2, 1)]


def test_a_stopped_trial_is_named_and_has_no_score_beside_the_others(tmp_path, capsys):
    results = results_of(tmp_path, {"None/0": (20, 20), "0.2/0": (29, 31)}, ["0.2/0"], gamma=0.2)
    assert [results["ranking"][1][key] for key in ("val", "test", "intervals", "captions", "spread")] == [{}] * 5
    assert len(results["trials"][1]["history"]) == 2
    said = printed(results, capsys)
    assert re.search(r"\nresnet18 tce gamma=0.2 +stopped at epoch 2 *\n", said) and "--set early_stopping=none" in said
    assert "5.000" in said and "7.250" not in said and "7.750" not in said


def test_some_of_the_seeds_are_ranked_only_while_no_configuration_has_all(tmp_path):
    def scores(right):
        ranking = results_of(tmp_path, right, gamma=0.1, seed=[0, 1])["ranking"]
        return [(row["config"]["loss"], row["val"].get("cider")) for row in ranking]

    assert scores({"None/0": (8, 8), "0.1/0": (40, 40)}) == [("tce", approx(10)), ("pce", approx(2))]
    assert scores({"None/0": (8, 8), "None/1": (8, 8), "0.1/0": (40, 40)}) == [("pce", approx(2)), ("tce", None)]


def test_a_run_whose_only_trial_failed_prints_no_ranking(tmp_path, capsys):
    results = results_of(tmp_path, {}, loss="pce")
    results["ranking"][0]["status"] = results["trials"][0]["status"] = "failed"
    assert printed(results, capsys).strip() == "a: no configuration has finished.\n  resnet18 pce: failed"


def test_another_dataset_keeps_the_source_runs_order(tmp_path, capsys):
    results = from_json(Results, results_of(tmp_path, {"None/0": (20, 20), "0.1/0": (30, 30)}, gamma=0.1))
    board = board_of(tmp_path, {"None/0": (40, 40), "0.1/0": (4, 4)})
    again, kept = (board.leaderboard(results.ranking, results.trials, None, keeps) for keeps in (False, True))
    assert [row.config["loss"] for row in again.ranking + kept.ranking] == ["pce", "tce", "tce", "pce"]
    settings = results.spec | {"max_words": None}
    evaluation = to_json(Evaluation(**vars(kept), settings=settings, features={}, ranked_by="the source run"))
    said = printed(evaluation | {"left_out": {"val": 0, "test": 3}}, capsys)
    assert "in the source run's order" in said and "Nothing was chosen" in said and "trained on them: 3 test." in said
    assert "left out" not in printed(evaluation | {"left_out": {"val": 0, "test": 0}}, capsys)


def test_the_terminal_tells_of_cut_captions_groups_and_brackets(tmp_path, capsys):
    results = results_of(tmp_path, {"None/0": (20, 20)}, loss="pce")
    assert "cut" not in printed(results, capsys)
    results["baselines"][0]["caption"] = "a road -lrb- wet -rrb-"
    said = printed(results | {"cut_captions": {"max_words": 9, "training": 7, "of": 40}, "groups": {"test": 8}}, capsys)
    assert "cut to 9 words, which lowers the scores: 7 of 40" in said and "Remove max_words" in said
    assert "over 8 groups of related images" in said and '"a road (wet)"' in said


def test_each_finished_configuration_is_tested_against_the_control(tmp_path):
    right = {"None/0": (20, 20), "0.1/0": (40, 35), "0.2/0": (30, 26), "0.3/0": (25, 22), "0.4/0": (1, 2)}
    settings = {"gamma": [0.1, 0.2, 0.3, 0.4, 0.5], "seed": [0, 1]}
    ranking = results_of(tmp_path, twice(right) | {"0.5/0": (0, 0)}, ["0.5/0"], **settings)["ranking"]
    found = {row["config"]["gamma"]: row["against_control"] for row in ranking}
    assert (found.pop(None), found.pop(0.5)) == (None, {"reason": "stopped early"})
    tests = [comparison["test"] for comparison in found.values()]
    np.testing.assert_allclose([test["difference"] for test in tests], [3.75, 1.5, 0.5, -4.5])
    assert [test["corrected_p_value"] for test in tests] == holm([test["p_value"] for test in tests])
    assert [test["verdict"] for test in tests] == ["better", "no clear difference", "no clear difference", "worse"]
    assert tests[1]["p_value"] < 0.05, "only the correction holds this one back"


def test_one_seed_gives_the_gap_no_verdict_and_the_command(tmp_path, capsys):
    right = {"None/7": (10, 10), "0.1/7": (40, 40), "None/7/beam": (20, 20), "0.1/7/beam": (30, 30)}
    results = results_of(tmp_path, right, gamma=0.1, seed=7, scst="beam")
    rows = {row["trials"][0]: row for row in results["ranking"]}
    for comparison, gap in ((rows["0.1/7"]["against_control"], 7.5), (rows["None/7/beam"]["against_ablation"], 2.5)):
        assert comparison["reason"] == "one seed"
        assert comparison["val"] == comparison["test"] == {"difference": approx(gap), **NO_TEST}
    assert results["add_seeds"] == f"rsic run a --store {tmp_path} --set 'seed=[7, 0, 1]'"
    said = printed(results, capsys)
    assert "+7.500" in said and results["add_seeds"] in said and not re.search("better|worse|clear|corrected", said)


def compared(tmp_path, seeds, *configs):
    """The ablations among these configurations, of which each gets ten more captions right than the one before."""
    keys = [[f"{place}/{seed}" for seed in range(seeds)] for place in range(len(configs))]
    board = board_of(tmp_path, {key: (10 * place, 10 * place) for place, each in enumerate(keys) for key in each})
    plain = {"backbone": "resnet18", "min_word_count": 1, "max_words": 30}
    rows = [Configuration(config=plain | c, status="complete", trials=k) for c, k in zip(configs, keys, strict=True)]
    trials = [Trial(id=key, status="complete", config={}) for each in keys for key in each]
    return [row.against_ablation for row in board.leaderboard(rows, trials, keeps_order=True).ranking]


def test_a_fit_keeps_its_verdict_and_is_corrected_for_no_gap_that_lacks_one(tmp_path):
    fit, lstm = {"model": "consensus"}, {"model": "lstm", "loss": "pce"}
    _, views, _, smoothing = compared(tmp_path, 1, fit, fit | {"views": 4}, lstm, lstm | {"label_smoothing": 0.1})
    assert (views.test.verdict, smoothing.test.verdict) == ("better", None)
    assert views.test.corrected_p_value == views.test.p_value


@pytest.mark.parametrize(("model", "seeds"), [("consensus", 1), ("lstm", 3)])
def test_a_backbone_that_is_fine_tuned_once_gives_no_verdict_on_fine_tuning(tmp_path, model, seeds):
    tuned = {"model": model, "adapt_epochs": 5, "adapt_learning_rate": 1e-4}
    _, tuning, views = compared(tmp_path, seeds, {"model": model}, tuned, tuned | {"views": 4})
    assert (tuning.test.verdict, tuning.reason) == (None, "the backbone was fine-tuned with one seed")
    assert views.test.verdict == "better", "both sides have the same backbone"


def test_with_no_control_nothing_is_tested(tmp_path):
    (row,) = results_of(tmp_path, {"0.1/0": (5, 5)}, loss="tce")["ranking"]
    assert row["against_control"] == {"reason": "the sweep has no pce control"}


def test_each_addition_is_tested_against_the_row_without_it(tmp_path):
    names = ["nic", "nic/v", "nic/vt", "transformer", "retrieval"]
    keys = [f"None/0/{name}{stage}" for name in names for stage in ("", "/beam")]
    right = {key: (5, 20 if key.endswith("retrieval") else 2) for key in keys}
    settings = {
        "model": ["nic", "transformer", "retrieval"],
        "plugin": ["none", "v", "vt"],
        "scst": "beam",
        "loss": "pce",
        "seed": [0, 1],
    }
    ranking = results_of(tmp_path, twice(right), **settings)["ranking"]
    found = {row["trials"][0][7:]: row["against_ablation"] for row in ranking}
    assert {name: (test["without"], test["control"][0][7:]) for name, test in found.items() if test} == {
        "nic/v": ("plugin", "nic"),
        "nic/vt": ("T", "nic/v"),
        "retrieval": ("T", "transformer"),
        **{f"{name}/beam": ("scst", name) for name in names},
    }
    assert [found[name]["test"]["verdict"] for name in ("retrieval", "retrieval/beam")] == ["better", "worse"]
