import csv
import io

import numpy as np
import pytest

import rsic
from rsic.cli.results import print_results
from rsic.metrics.base import Metric
from rsic.metrics.registry import METRICS
from tests.helpers import finished_run, read_json, tiny_model_spec, write_json


def words(corpus):
    return np.array([len(caption) for caption in corpus.candidates])


def test_a_new_metric_is_one_function_and_one_entry(own_scenes, tmp_path, monkeypatch, capsys):
    spec, store = tiny_model_spec(own_scenes, "consensus"), tmp_path / "store"
    older = finished_run(spec | {"name": "older"}, store)
    monkeypatch.setitem(METRICS, "length", Metric("LENGTH", words))
    finished_run(spec, store)

    (trial,) = (results := read_json(store / "runs/tiny/results.json"))["trials"]
    length = trial["test"]["length"]
    assert length == pytest.approx(trial["captions"]["test"]["mean_length"])
    scored = rsic.score(store / "runs/tiny" / trial["predictions"], own_scenes, meteor=False, spice=False)
    assert (scored["scores"]["length"], scored["intervals"]["length"]) == (length, trial["intervals"]["test"]["length"])

    def outputs(results):
        """The audit is that of UCM, so that the report has published rows, which lack the metric."""
        file = store / "runs" / results["name"] / "audit.json"
        like_ucm = {"images": 2_100, "most_repeated": [{"caption": "it is a piece of cropland"}]}
        write_json(file, read_json(file) | like_ucm)
        print_results(results)
        reports = [rsic.report(results["name"], store, form) for form in ("html", "md", "tex")]
        assert all("Li et al." in text for text in reports)
        return [capsys.readouterr().out, *reports]

    assert all("LENGTH" in text and f"{length:.3f}" in text for text in outputs(results))
    assert float(next(csv.DictReader(io.StringIO(rsic.report("tiny", store, "csv"))))["test_length"]) == length
    assert all("CIDEr" in text and "LENGTH" not in text for text in outputs(older))
    assert "test_length" not in rsic.report("older", store, "csv")
