from types import SimpleNamespace

import numpy as np
import pytest

from rsic.data.tokeniser import Tokeniser
from rsic.metrics.java_metrics import JavaMetrics
from rsic.metrics.significance import holm
from rsic.store import open_store
from rsic.sweep.held_out import HeldOut
from rsic.sweep.results import build_results
from rsic.sweep.scoreboard import Scoreboard
from rsic.training.split import Split
from tests.sweep.test_schedule import resumed, sweep

TEXTS = [f"w{i} x{i} y{i} z{i}" for i in range(40)]


def results_of(tmp_path, right, stopped=(), **settings):
    """`right[key]` is how many validation and test captions a trial gets right. A right one scores 10."""
    split = Split(list(range(40)), [(tuple(text.split()),) for text in TEXTS], list(range(40)))
    held_out = HeldOut(
        open_store(tmp_path), {"val": split, "test": split}, Tokeniser("ptb", frozenset()), {}, split, {}
    )
    captions = {
        key: {name: TEXTS[:n] + ["no"] * (40 - n) for name, n in zip(held_out.splits, ns, strict=True)}
        for key, ns in right.items()
    }
    schedule = resumed({key: [0] * 2 if key in stopped else [1] * 5 for key in right}, **settings)
    plan = SimpleNamespace(
        lookups=list, spec=sweep()[0], splits={}, fingerprint="", salt="", inputs={}, made_splits=None
    )
    return build_results(plan, schedule, Scoreboard(held_out, captions, JavaMetrics(False, False)), {}, "complete")


def test_ranking_is_by_mean_validation_and_never_by_test(tmp_path):
    right = {"None/0": (36, 40), "None/1": (4, 40), "0.1/0": (22, 9), "0.1/1": (26, 1), "0.2/0": (28, 40)}
    results = results_of(tmp_path, right, ["0.2/0"], gamma=[0.1, 0.2], seed=[0, 1])
    ranking = [(row["config"]["gamma"], row["status"], round(row["val"]["cider"], 6)) for row in results["ranking"]]
    assert ranking == [(0.1, "complete", 6), (None, "complete", 5), (0.2, "stopped", 7)]
    assert [row["spread"]["val"]["cider"] for row in results["ranking"]] == pytest.approx([0.5**0.5, 32**0.5, None])
    assert results["best"]["trial"] == "0.1/1"
    assert [(config["gamma"], config["seed"]) for config in results["skipped"]] == [(0.2, 1)]


def test_each_finished_configuration_is_tested_against_the_control(tmp_path):
    right = {
        "None/0": (20, 20),
        "0.1/0": (40, 35),
        "0.2/0": (30, 26),
        "0.3/0": (25, 22),
        "0.4/0": (1, 2),
        "0.5/0": (0, 0),
    }
    ranking = results_of(tmp_path, right, ["0.5/0"], gamma=[0.1, 0.2, 0.3, 0.4, 0.5])["ranking"]
    found = {row["config"]["gamma"]: row["against_control"] for row in ranking}
    assert (found.pop(None), found.pop(0.5)) == (None, {"reason": "stopped early"})
    tests = [comparison["test"] for comparison in found.values()]
    np.testing.assert_allclose([test["difference"] for test in tests], [3.75, 1.5, 0.5, -4.5])
    assert [test["corrected_p_value"] for test in tests] == holm([test["p_value"] for test in tests])
    assert [test["verdict"] for test in tests] == ["better", "no clear difference", "no clear difference", "worse"]
    assert tests[1]["p_value"] < 0.05, "only the correction holds this one back"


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
    }
    found = {
        row["trials"][0][7:]: row["against_ablation"] for row in results_of(tmp_path, right, **settings)["ranking"]
    }
    assert {name: (test["without"], test["control"][0][7:]) for name, test in found.items() if test} == {
        "nic/v": ("plugin", "nic"),
        "nic/vt": ("T", "nic/v"),
        "retrieval": ("T", "transformer"),
        **{f"{name}/beam": ("scst", name) for name in names},
    }
    assert [found[name]["test"]["verdict"] for name in ("retrieval", "retrieval/beam")] == ["better", "worse"]
