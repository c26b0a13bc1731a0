import json
import subprocess
import sys

import pytest

import rsic
from tests.helpers import call_rsic, read_json, run_rsic, tiny_spec, write_json


@pytest.fixture
def files(scenes, tmp_path):
    test = [image for image in read_json(scenes / "dataset.json")["images"] if image["split"] == "test"]
    good = write_json(tmp_path / "good.json", {image["filename"]: image["sentences"][0]["raw"] for image in test})
    return good, write_json(tmp_path / "poor.json", {image["imgid"]: "A road." for image in test})


def test_score_prints_json_alone_and_imports_nothing_heavy(files, scenes):
    script = "import sys, rsic.cli.main as cli; cli.app(standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", script, "score", files[0], scenes, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": ""}, check=True)
    result = json.loads(done.stdout)
    assert result["scores"]["rouge_l"] == 1 and "Java is not on PATH" in result["scores"]["meteor_reason"]
    assert {"torch", "ray", "scipy", "PIL", "boto3"}.isdisjoint(done.stderr.split())


def test_score_compare_and_audit_print_their_tables(files, scenes):
    result = rsic.score(files[1], scenes, meteor=False)
    words = " ".join(call_rsic("score", files[1], scenes, "--no-meteor").stdout.split())
    assert "CIDEr {:.3f} {:.3f} to {:.3f}".format(result["scores"]["cider"], *result["intervals"]["cider"]) in words
    assert words.startswith("15 images of the test split") and words.endswith(result["signature"])
    assert "Verdict, by CIDEr: A is better" in call_rsic("compare", *files, scenes, "--no-meteor").stdout
    assert "images 120 15 15 150 captions 600 75 75 750" in " ".join(call_rsic("audit", scenes).stdout.split())


def test_evaluate_prints_validation_alone_while_test_is_false(own_scenes, tmp_path):
    spec = tiny_spec(own_scenes, test=False)
    trial = rsic.train(spec, tmp_path)
    rsic.run(spec, tmp_path)
    said = call_rsic("evaluate", "tiny", "--store", tmp_path).stdout.replace(str(tmp_path), "")
    assert f"{trial['val']['cider']:.3f}" in said and "one constant caption" in said and "test" not in said


def test_a_terminal_without_unicode_gets_escapes(tmp_path):
    done = run_rsic("audit", write_json(tmp_path / "d.json", {1: ["a café"] * 2}), env={"PYTHONIOENCODING": "ascii"})
    assert r"2 x a caf\xe9" in done.stdout


def test_bad_predictions_get_one_message_in_which_their_text_stays_text(scenes, tmp_path):
    done = call_rsic("score", write_json(tmp_path / "p.json", {"[bold]\x1b[2j\ud800": "a"}), scenes, "--json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and r"[bold]\x1b[2j\ud800" in done.stderr
