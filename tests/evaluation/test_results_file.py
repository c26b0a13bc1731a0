import json
import tarfile

import pytest

import rsic
from rsic.errors import InputError
from rsic.evaluation.results import Results
from rsic.evaluation.results_file import from_json, read_results, to_json
from rsic.store import open_store
from rsic.store.runs import RunFolder
from tests.helpers import ROOT


@pytest.fixture(scope="module")
def released():
    with tarfile.open(ROOT / "tests/released/store.tar.xz") as archive:
        return json.load(archive.extractfile("store/runs/lstm/results.json"))


def test_reading_and_writing_keeps_every_key_and_value(released):
    newer = {"groups": {}, "cut_captions": None, "add_seeds": None, "skipped_images": {}}
    written = to_json(from_json(Results, released))
    assert json.dumps(written, sort_keys=True) == json.dumps(released | newer, sort_keys=True)


def test_a_damaged_field_is_named(released, tmp_path):
    folder = RunFolder(open_store(tmp_path), "lstm")
    folder.write_results(released | {"trials": [{"id": "a", "config": {}}]})
    with pytest.raises(InputError, match=r"results.json is damaged \(trials.0.status: Field required\)"):
        read_results(folder)


@pytest.mark.parametrize("command", [rsic.report, rsic.status, rsic.evaluate, lambda _, store: rsic.prune(store)])
def test_a_setting_of_a_later_release_asks_for_an_upgrade(released, tmp_path, command):
    later = json.loads(json.dumps(released))
    for row in [*later["trials"], *later["ranking"]]:
        row["config"]["later_setting"] = 1
    RunFolder(open_store(tmp_path), "lstm").write_results(later)
    with pytest.raises(InputError, match=r"lacks: later_setting\. Upgrade rsic"):
        command("lstm", tmp_path)
