"""`control` and `outside` within a run, and `rsic compare` between runs."""

import json
import re
import shutil
from dataclasses import asdict

import pytest
from pytest import approx

import rsic
from rsic.data.loading import read_dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import InputError
from rsic.metrics.scores import Scorer
from rsic.metrics.significance import paired_test
from tests.data.saving import entries_of, saved_as
from tests.helpers import call_rsic, finished_run, read_json, tiny_model_spec, write_json

OFF = {"meteor": False, "spice": False}


def row_of(results, **settings):
    return next(r for r in results["ranking"] if all(value in str(r["config"][k]) for k, value in settings.items()))


def test_every_other_configuration_is_tested_against_the_named_control(paper):
    control, useless, consensus = (row_of(paper.main, loss=name) for name in ("tce", "useless", "None"))
    assert control["against_control"] is None and useless["against_control"]["test"]["difference"] < 0
    for row in (useless, consensus):
        test = row["against_control"]
        assert test["control"] == control["trials"] and test["test"]["verdict"]
        assert test["test"]["difference"] == approx(row["test"]["cider"] - control["test"]["cider"])


def test_control_outside_and_group_by_train_nothing_and_keep_the_best_model(paper, own_paper):
    stored = {path: path.stat().st_mtime_ns for path in own_paper.glob("trials/*/*")}
    plain = rsic.run(paper.spec, own_paper, dict.fromkeys(("control", "outside", "group_by"), "default"))
    assert {path: path.stat().st_mtime_ns for path in own_paper.glob("trials/*/*")} == stored
    assert (plain["fingerprint"], plain["best"]) == (paper.main["fingerprint"], paper.main["best"])
    assert "outside" not in plain and not list(own_paper.glob("runs/main/outside/*/*"))


def test_an_outside_system_has_the_scores_of_rsic_score_and_the_test_of_rsic_compare(paper):
    (system,), file = paper.main["outside"], paper.spec["outside"]["BLIP_2"]
    scored = rsic.score(file, paper.scenes, **OFF)
    assert (system["name"], system["test"], system["val"]) == ("BLIP_2", scored["scores"], {})
    with_groups = rsic.score(paper.store / "runs/main/outside/1/test.json", paper.scenes, **OFF)
    assert (system["test"], system["intervals"]["test"]) == (with_groups["scores"], with_groups["intervals"])
    for side in ("main:blip_2", file):
        found = rsic.compare(side, "main:tce", store=paper.store)["differences"]["cider"]
        test = system["against_control"]["test"]
        assert all(test[key] == approx(found[key]) for key in ("difference", "interval", "p_value"))


def test_a_perfect_outside_system_never_becomes_the_best(paper, own_paper, tmp_path):
    images = read_json(paper.scenes / "dataset.json")["images"]
    files = [
        str(
            write_json(
                tmp_path / f"{s}.json", {i["imgid"]: i["sentences"][0]["raw"] for i in images if i["split"] == s}
            )
        )
        for s in ("val", "test")
    ]
    results = rsic.run(paper.spec, own_paper, {"outside": {"oracle": files}, "control": "default"})
    (oracle,), best = results["outside"], results["ranking"][0]
    assert oracle["val"]["bleu4"] == approx(1) and oracle["against_control"]["control"] == best["trials"]
    assert results["best"] == paper.main["best"] and len(results["ranking"]) == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"9": "a road"}', r"outside.theirs: .*lacks 19 of the 20 test images: images/19.png"),
        ("a road\n" * 20, "names no images"),
        ('{"9000": "a road"}', "1 unknown id"),
        (None, "does not exist"),
    ],
)
def test_a_bad_outside_file_is_refused_before_any_work(paper, tmp_path, text, said):
    if text:
        (tmp_path / "theirs.txt").write_text(text)
    with pytest.raises(InputError, match=f"(?s){said}"):
        rsic.run(paper.spec, tmp_path / "store", {"outside": {"theirs": str(tmp_path / "theirs.txt")}})
    assert not list(tmp_path.glob("store/features"))


def test_two_runs_are_tested_over_the_images_and_the_seeds_that_they_share(paper):
    found = rsic.compare("main:tce", paper.store / "runs/soft", store=paper.store, note=(notes := []).append)
    dataset = read_dataset(str(paper.scenes))
    some_file = read_json(paper.store / "runs/main" / paper.main["trials"][0]["predictions"])
    groups = [row.get("image_group", -place) for place, row in enumerate(some_file, 1)]
    scorer, words = Scorer([i.captions for i in dataset.split("test")], groups=groups), ScoringTokenizer.of(dataset)

    def measured(name, loss):
        trials = {t["config"]["seed"]: t for t in getattr(paper, name)["trials"] if t["config"]["loss"] == loss}
        files = (read_json(paper.store / "runs" / name / trials[seed]["predictions"]) for seed in (0, 1))
        return [scorer.measure([words(row["caption"]) for row in file]) for file in files]

    expected = asdict(paired_test(measured("main", "tce"), measured("soft", "pce"), "bleu4"))
    assert all(found["differences"]["bleu4"][key] == approx(value) for key, value in expected.items())
    assert found["a"]["scores"]["cider"] == approx(row_of(paper.main, loss="tce")["test"]["cider"])
    assert found["settings"]["model"] == ["lstm", "soft"] and "batch_size" not in found["settings"]
    assert notes == ["A has 2 seeds and B has 3, so 2 of each are scored and tested."] and found["verdict"]


def test_a_configuration_is_named_by_its_label_its_rank_or_its_settings(paper):
    rank = paper.main["ranking"].index(row_of(paper.main, loss="tce")) + 1
    names = ["lstm tiny_backbone tce gamma=0.1", f"{rank}", "TCE", "gamma=1e-1 epochs=2"]
    labels = {rsic.compare(f"main:{name}", "main", store=paper.store)["a"]["label"] for name in names}
    assert labels == {names[0]}


def test_one_seed_gives_the_gap_and_no_verdict(paper, own_paper):
    rsic.run(paper.spec, own_paper, {"name": "lucky", "seed": 1})
    done = call_rsic("compare", "lucky:tce", "main:useless", "--store", own_paper)
    assert (
        "There is no verdict. A - B is +" in done.stdout and "one seed" in done.stdout and "better" not in done.stdout
    )
    assert f"rsic run lucky --store {own_paper} --set 'seed=[1, 0, 2]'" in done.stdout
    found = json.loads(call_rsic("compare", "main:useless", "lucky:tce", "--store", own_paper, "--json").stdout)
    assert (found["verdict"], found["reason"], found["differences"]["cider"]["p_value"]) == (None, "one seed", None)


def test_another_format_and_order_of_the_dataset_pairs_the_same_images(paper, own_paper, tmp_path):
    address = saved_as("json lines", entries_of(paper.scenes)[::-1], tmp_path / "copy", paper.scenes / "images")
    again = rsic.evaluate("main", own_paper, dataset=address)
    found = rsic.compare("main:tce", f"{again['folder']}:tce", store=own_paper)
    assert found["differences"]["cider"]["interval"] == approx([0, 0], abs=1e-6) and found["images"] == 20


def test_it_needs_only_the_store_and_checks_the_dataset_of_a_run_that_kept_no_references(paper, own_paper, tmp_path):
    expected, results = rsic.compare("main", "soft", store=own_paper), read_json(own_paper / "runs/soft/results.json")
    results["spec"]["dataset"] = str(tmp_path / "moved")
    write_json(own_paper / "runs/soft/results.json", results)
    assert rsic.compare("main", "soft", store=own_paper)["differences"] == expected["differences"]
    (own_paper / "runs/soft/references.json").unlink()
    with pytest.raises(InputError, match="did not store its references"):
        rsic.compare("main", "soft", store=own_paper)
    shutil.copytree(paper.elsewhere, tmp_path / "moved")
    with pytest.raises(InputError, match="has changed since soft was scored"):
        rsic.compare("main", "soft", store=own_paper)
    shutil.copy(paper.scenes / "dataset.json", tmp_path / "moved")
    assert rsic.compare("main", "soft", store=own_paper)["differences"] == expected["differences"]


def test_a_hidden_test_split_is_neither_stored_nor_compared(paper, own_paper, caplog):
    spec = tiny_model_spec(paper.scenes, "consensus", test=False, outside=paper.spec["outside"])
    assert "outside" not in finished_run(spec, own_paper) and "BLIP_2 is left out" in caplog.text
    assert list(read_json(own_paper / "runs/tiny/references.json")["splits"]) == ["val"]
    done = call_rsic("compare", "tiny", "soft", "--store", own_paper)
    assert "20 images of the val split" in done.stdout and "biased upward" in done.stderr
    assert "no test scores" in call_rsic("compare", "tiny", "soft", "--store", own_paper, "--split", "test").stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["main", "other"], "different references.*rsic evaluate other --dataset"),
        (["main", "sofft"], 'neither a file nor a run.*Did you mean "soft"'),
        (["main:lstm", "soft"], "several configurations match.*useless"),
        (["main:nce", "soft"], "no finished configuration matches.*BLIP_2"),
        (["main/evaluations/abc", "soft"], "has no evaluation abc"),
        (["main", "soft", "--text", "raw"], "Leave out --text"),
        (["main", "soft", "references.json"], "Leave out references"),
    ],
)
def test_what_cannot_be_compared_gets_one_message(paper, arguments, said):
    done = call_rsic("compare", *arguments, "--store", paper.store)
    assert (done.exit_code, done.stdout) == (2, "") and re.search(said, done.stderr, re.DOTALL)
