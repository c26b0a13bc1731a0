"""`group_by`, and each image's row of `rsic score`."""

import csv
import io
from statistics import fmean

import pytest
from pytest import approx

import rsic
from rsic.errors import InputError
from tests.helpers import call_rsic, read_json, write_json
from tests.reported_runs import CLASSES

OFF = {"meteor": False, "spice": False}
FILES = ["north/farm/farm_1.png", "north/farm/farm_22.png", "north/port/port_3.png", "south/port/port_4.png"]
ROWS = [
    {"file_name": file, "caption": f"A {word} scene.", "Scene Class": name}
    for file, word, name in zip(FILES, ("green", "brown", "busy", "calm"), ("Farm", "farm ", 7, 7.0), strict=True)
]
PREDICTIONS = dict(zip(FILES, ("=a green scene", "a brown scene", "trees", "a calm scene"), strict=True))
LAYOUTS = {
    "rows": ROWS,
    "karpathy": {"images": [r | {"filename": r["file_name"], "sentences": [{"raw": r["caption"]}]} for r in ROWS]},
    "coco": {
        "images": [row | {"id": n} for n, row in enumerate(ROWS)],
        "annotations": [{"image_id": n, "caption": row["caption"]} for n, row in enumerate(ROWS)],
    },
}


def groups(references, group_by, **options):
    found = rsic.score(PREDICTIONS, references, group_by=group_by, **OFF, **options)["by_group"]
    return [(each["group"], each["images"]) for each in found]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_column_is_found_in_any_spelling_and_the_worst_group_comes_first(layout):
    assert groups(LAYOUTS[layout], "scene_class") == [("7", 2), ("Farm", 2)]


def test_the_class_may_be_the_key_of_a_list_as_in_nwpu_captions():
    by_class = {
        name: [{"filename": r["file_name"], "raw": r["caption"]} for r in ROWS if name in r["file_name"]]
        for name in ("farm", "port")
    }
    assert groups(by_class, "class") == [("port", 2), ("farm", 2)]


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [("folder", {"farm": 2, "port": 2}), ("Folder:1", {"north": 3, "south": 1}), ("prefix", {"farm": 2, "port": 2})],
)
def test_the_path_can_name_the_group(group_by, expected):
    assert dict(groups(ROWS, group_by)) == expected


def test_images_without_a_value_form_a_named_group():
    found = groups([ROWS[0] | {"Scene Class": None}, *ROWS[1:]], "scene class", note=(notes := []).append)
    assert ("(no value)", 1) in found and any("farm_1.png" in note for note in notes)


@pytest.mark.parametrize(
    ("references", "group_by", "said"),
    [
        (ROWS, "scene_clas", 'Its columns are: file_name.*Did you mean "scene class"'),
        (ROWS, "folder:3", "no scored image"),
        ([*ROWS, ROWS[0] | {"Scene Class": "port"}], "scene class", "Give each image one value"),
    ],
)
def test_a_group_that_cannot_be_read_is_refused(references, group_by, said):
    with pytest.raises(InputError, match=said):
        groups(references, group_by)


def test_a_runs_groups_are_the_means_of_their_images_over_the_seeds(paper):
    row = next(row for row in paper.main["ranking"] if row["config"]["loss"] == "tce")
    files = [paper.store / f"runs/main/trials/{key}/test.json" for key in row["trials"]]
    images = [i for file in files for i in rsic.score(file, paper.scenes, per_image=True, **OFF)["per_image"]]
    found = row["by_group"]["test"]
    expected = {name: fmean(i["cider"] for i in images if CLASSES[i["image_id"] // 10 % 3] == name) for name in CLASSES}
    assert [each["group"] for each in found] == sorted(expected, key=expected.get)
    for each in found:
        low, high = each["intervals"]["cider"]
        assert low < each["scores"]["cider"] == approx(expected[each["group"]]) and each["scores"]["cider"] < high
    assert sum(each["images"] for each in found) == 20 and paper.main["outside"][0]["by_group"]["test"]


def test_an_evaluation_can_group_a_finished_run(paper, own_paper):
    again = rsic.evaluate("other", own_paper, {"group_by": "class"}, dataset=paper.scenes)
    assert {each["group"] for each in again["ranking"][0]["by_group"]["test"]} == set(CLASSES)
    assert "by_group" not in read_json(own_paper / "runs/other/results.json")["ranking"][0]


def test_each_images_row_has_its_file_and_captions_also_as_csv(tmp_path):
    files = write_json(tmp_path / "mine.json", PREDICTIONS), write_json(tmp_path / "truth.json", [*ROWS, ROWS[0]])
    rows = rsic.score(*files, per_image=True, **OFF)["per_image"]
    assert [rows[0][key] for key in ("file", "caption", "references")] == [
        FILES[0],
        "=a green scene",
        ["a green scene"] * 2,
    ]
    done = call_rsic("score", *files, "--per-image", "--csv", "--group-by", "folder", "--no-meteor", "--no-spice")
    table = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [float(row["cider"]) for row in table] == [row["cider"] for row in rows]
    assert [table[0][key] for key in ("group", "caption", "reference_2")] == [
        "farm",
        "'=a green scene",
        "a green scene",
    ]
    assert table[1]["reference_2"] == "" and "references" not in table[0]
