"""Several datasets as an axis of one sweep. Both here have a `1.png`, as UCM and Sydney have a `1.tif`."""

import re

import pytest

import rsic
from rsic.spec.loading import load_specs
from rsic.spec.yaml_text import parse_overrides
from rsic.sweep.publisher import Publisher
from tests.data.saving import entries_of, saved_as
from tests.helpers import call_rsic, draw_dataset, finished_run, read_json, tiny_spec, write_spec


@pytest.fixture
def both(own_scenes, tmp_path):
    draw_dataset(other := tmp_path / "drawn", 20, seed=1)
    return {
        "scenes": str(own_scenes),
        "other": saved_as("json lines", entries_of(other), tmp_path / "other", other / "images"),
    }


def test_each_dataset_has_its_own_images_scores_and_best_model(both, tmp_path):
    alone = {name: rsic.train(tiny_spec(path), tmp_path / "store") for name, path in both.items()}
    spec = write_spec(tmp_path, tiny_spec("") | {"dataset": list(both.values())})
    done = call_rsic("run", spec, "--store", tmp_path / "store")
    assert done.exit_code == 0 and all(f"tiny.{name}, ranked" in done.stdout for name in both)
    results = read_json((run := tmp_path / "store/runs/tiny") / "results.json")
    assert results["status"] == "complete" and len(list(tmp_path.glob("store/features/*"))) == 2
    for trial, (name, path) in zip(results["trials"], both.items(), strict=True):
        assert (trial["config"]["dataset"], trial["id"]) == (name, alone[name]["id"])
        assert read_json(run / trial["predictions"]) == alone[name]["predictions"]
        captioner = rsic.load(run / results["datasets"][name]["best"]["path"], trust_code=True)
        captions = captioner.caption([f"{path}/images/{number}.png" for number in (9, 19)])
        assert captions == [row["caption"] for row in alone[name]["predictions"]]

    assert [row["label"].partition(":")[0] for row in rsic.status("tiny", tmp_path / "store")["trials"]] == list(both)
    assert re.findall(r"<h1.*?>tiny: (\w+)", (run / "report.html").read_text()) == list(both)
    log = call_rsic("status", "tiny", "--store", tmp_path / "store", "--log").stdout
    assert re.findall(r"== tiny\.(\w+)\n.*?The run is complete", log, re.DOTALL) == list(both)
    assert rsic.run(spec, tmp_path / "store") == results
    with pytest.raises(rsic.InputError, match="holds several models"):
        rsic.load(run)
    with pytest.raises(rsic.InputError, match=r"tiny\.other"):
        rsic.evaluate("tiny", tmp_path / "store")
    rsic.prune(tmp_path / "store")
    assert len(list(tmp_path.glob("store/trials/*/trial.json"))) == 2


def test_a_fault_in_the_last_dataset_is_found_before_the_first_is_trained(both, tmp_path):
    (tmp_path / "other/images/1.png").unlink()
    with pytest.raises(rsic.InputError, match=r"(?s)other.*1\.png is missing"):
        rsic.run(tiny_spec("") | {"dataset": both}, tmp_path / "store")
    assert not list(tmp_path.glob("store/features"))


def test_set_tells_a_list_from_a_path_with_brackets():
    found = [parse_overrides([f"dataset={text}"])["dataset"] for text in ("[a, b]", "{a: b}", "[2026]/tiles")]
    assert found == [["a", "b"], {"a": "b"}, "[2026]/tiles"]


def test_a_dataset_can_have_settings_of_its_own():
    specs = load_specs({"name": "x", "bands": [1], "dataset": {"a": "A", "b": {"dataset": "B", "bands": [3, 2, 1]}}})
    assert [(s.name, s.dataset, list(s.bands)) for s in specs.values()] == [("x.a", "A", [1]), ("x.b", "B", [3, 2, 1])]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": []}, "dataset has 0 entries"),
        ({"dataset": ["a/ucm", "b/UCM/dataset.json"]}, "has no name of its own"),
        ({"dataset": ["a", "b"], "images": "tiles"}, "images cannot serve several datasets"),
        ({"dataset": ["a", {"dataset": "b", "band": [1]}]}, 'Did you mean "bands"?'),
        ({"dataset": ["a", 7]}, "has no path"),
        ({"dataset": ["a", "b"], "name": None}, "name: "),
    ],
)
def test_a_bad_list_is_refused(settings, message):
    with pytest.raises(rsic.InputError, match=re.escape(message)):
        load_specs({"name": "x", **settings})


def test_an_interrupted_run_names_the_datasets_that_it_did_not_finish(both, tmp_path, monkeypatch, caplog):
    spec = tiny_spec("", epochs=1) | {"dataset": both | {"third": both["scenes"]}}
    publish = Publisher.publish

    def interrupted(self, is_cut_short=False):
        if not (is_cut_short or self._folder.name == "tiny.scenes"):
            raise KeyboardInterrupt
        return publish(self, is_cut_short)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Publisher, "publish", interrupted)
        finished_run(spec, store := tmp_path / "store")
    page, named = (store / "runs/tiny/report.html").read_text(), "other (interrupted), third (not run)"
    assert re.findall(r'<h1.*?class="tag (\w+)', page) == ["incomplete", "complete", "interrupted"] and named in page
    assert 'class="command"' not in page and "is not this run's model" not in caplog.text
    assert all(named in rsic.report("tiny", store, form) for form in ("md", "tex"))
    assert "tiny,third" in rsic.report("tiny", store, "csv") and rsic.status("tiny", store)["status"] == "incomplete"

    finished_run(spec, store)
    page = (store / "runs/tiny/report.html").read_text()
    overview = page[page.index('id="overview"') : page.index('id="d1"')]
    assert "unfinished" not in page and re.findall(r"<span>(\w+), 2 test images", overview) == [*both, "third"]
