import json
import re

import numpy as np
import pytest

import rsic
from rsic.data.ptb import tokenize
from tests.helpers import read_json, real_data, write_json
from tests.oracle import oracle_scores
from tests.ptb_jar import jar_tokens

NATIVE = {"meteor": False, "spice": False}
TEXTS = {
    7: ("A long road, beside trees.", ["A road beside some trees.", "There's a long road."]),
    8: ("Two white planes", ["Two planes (white) are parked.", "Planes at an airport."]),
    9: ("a river", ["A wide river.", "Green trees beside a river."]),
}
PREDICTIONS = [{"image_id": key, "caption": text} for key, (text, _) in TEXTS.items()]
COCO = {
    "images": [{"id": key, "file_name": f"Scene_{key + 1}.jpg"} for key in TEXTS],
    "annotations": [{"image_id": key, "id": 0, "caption": text} for key, (_, texts) in TEXTS.items() for text in texts],
}


def karpathy(**more):
    rows = [(key, "test", texts) for key, (_, texts) in TEXTS.items()] + [(1, "train", more.get("train", ["A lake."]))]
    return {
        "images": [
            {"imgid": key, "filename": f"{key + 1:03}.tif", "split": split}
            | {"sentences": [{"raw": text, "tokens": text.rstrip(".").split()} for text in texts]}
            for key, split, texts in rows
        ]
    }


def score(predictions=PREDICTIONS, references=COCO, **options):
    return rsic.score(predictions, references, **NATIVE, **options)


def renamed(name):
    return [row | {"image_id": name(row["image_id"])} for row in PREDICTIONS]


def test_the_scores_are_pycocoevalcaps():
    result = score(per_image=True)
    references = [list(map(tokenize, texts)) for _, texts in TEXTS.values()]
    for metric, (corpus, each) in oracle_scores([tokenize(text) for text, _ in TEXTS.values()], references).items():
        low, high = result["intervals"][metric]
        assert low <= result["scores"][metric] == pytest.approx(corpus) and corpus <= high
        assert [row[metric] for row in result["per_image"]] == pytest.approx(each)
    assert re.fullmatch(r"rsic:[\d.]+\|tokeniser:ptb\|references:\w{16}\|images:3", result["signature"])


@pytest.mark.parametrize("pair", ["coco_fakecap", pytest.param("rsicd", marks=pytest.mark.soak)])
def test_real_files_score_as_with_the_jar_and_pycocoevalcap(pair):
    files = [real_data(f"scoring/{pair}_{kind}.json") for kind in ("predictions", "references")]
    guess, truth = map(read_json, files)
    if pair == "coco_fakecap":
        rows, guess, truth = truth["annotations"], {row["image_id"]: [row["caption"]] for row in guess}, {}
        for row in rows:
            truth.setdefault(row["image_id"], []).append(row["caption"])
    result = score(*files, per_image=True)
    ids = [row["image_id"] for row in result["per_image"]]
    tokens = iter(jar_tokens([text for key in ids for text in [*guess[key], *truth[key]]]))
    candidates, references = zip(*((next(tokens), [next(tokens) for _ in truth[key]]) for key in ids), strict=True)
    for metric, (corpus, each) in oracle_scores(candidates, references).items():
        assert result["scores"][metric] == pytest.approx(corpus, abs=1e-9)
        np.testing.assert_allclose([row[metric] for row in result["per_image"]], each, atol=1e-9)


@pytest.mark.parametrize(
    "predictions",
    [
        PREDICTIONS[::-1],
        renamed(str),
        renamed(float),
        renamed(np.int64),
        renamed(lambda key: f"{key:012}"),
        renamed(lambda key: f"scene_{key + 1}.JPG"),
        renamed(lambda key: f"C:\\data\\Scene_{key + 1}.png"),
        renamed(lambda key: f"Scene_{key + 1}"),
        [{"Image": f"images/Scene_{key + 1}.jpg", "Caption": text} for key, (text, _) in TEXTS.items()],
        {key: text for key, (text, _) in TEXTS.items()},
        {str(key): [text] for key, (text, _) in TEXTS.items()},
        {key: [{"caption": text}] for key, (text, _) in TEXTS.items()},
        {"annotations": PREDICTIONS},
        *([row | {"caption": row["caption"].replace(" ", gap)} for row in PREDICTIONS] for gap in "\r\n\f\v\x85\u2028"),
    ],
)
def test_other_ways_of_writing_predictions_give_the_same_result(predictions):
    assert score(predictions) == score()


def test_other_ways_of_writing_references_give_the_same_scores_and_signature(tmp_path):
    (tmp_path / "refs.txt").write_text(json.dumps(COCO).replace("A road", "A\\rroad\\u2028"), encoding="utf-16")
    table = {f"{key}": texts[::-1] for key, (_, texts) in reversed(TEXTS.items())}
    for result in (
        score(references=tmp_path / "refs.txt"),
        score(references=table),
        score(references=karpathy(), text="raw"),
    ):
        assert result["signature"] == score()["signature"]
        assert result["scores"] == pytest.approx(score()["scores"])
    assert "tokeniser:tokens" in score(references=karpathy())["signature"]
    assert score(references=table | {"9": ["A river."]})["signature"] != score()["signature"]


def test_a_karpathy_files_own_tokens_stay_whole_and_other_text_is_tokenized():
    def rouge(caption):
        return score({7: caption, 8: "", 9: ""}, karpathy(train=["a . b"]), per_image=True)["per_image"][0]["rouge_l"]

    assert (
        rouge("there's a long road") == rouge("A road beside some trees.") == rouge("a road beside some trees .") == 1
    )


def test_an_accent_matches_however_it_was_saved():
    assert score({1: "a cafe\u0301"}, {1: ["a caf\xe9"]})["scores"]["rouge_l"] == 1


def test_an_id_goes_before_a_file_name_and_the_split_is_found():
    by_id, by_name = (score(rows, karpathy()) for rows in (PREDICTIONS, renamed(lambda key: f"{key + 1:03}.tif")))
    assert by_id == by_name and (by_id["split"], by_id["images"]) == ("test", 3)
    with_train = [*PREDICTIONS, {"image_id": 1, "caption": "a lake"}]
    assert score(with_train, karpathy(), split="Test", note=(notes := []).append) == by_id
    assert "left out 1 prediction" in notes[-1] and score(with_train, karpathy())["images"] == 4


def test_an_empty_caption_scores_zero_and_is_counted():
    result = score([*PREDICTIONS[:2], {"image_id": 9, "caption": " ."}], per_image=True, note=(notes := []).append)
    row = result["per_image"][2]
    assert (result["images"], result["empty_captions"], row["image_id"], row["caption"]) == (3, 1, 9, " .")
    assert {value for value in row.values() if isinstance(value, float)} == {0}
    assert "counted 1 empty caption as 0: 9" in notes[-1]


def test_a_subset_takes_a_flag_and_shows_in_the_signature():
    assert score(PREDICTIONS[:2], subset=True)["signature"].endswith("|images:2|subset-of:3")
    assert score(subset=True) == score()
    alone = score(PREDICTIONS[:1], subset=True, note=(notes := []).append)
    assert alone["scores"]["cider"] is None and set(alone["intervals"].values()) == {None}
    assert "always 0 on a single image" in notes[1]


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        (PREDICTIONS[:1], COCO, "are missing: 8, 9.\nAdd them, or pass --subset"),
        ([*PREDICTIONS, {"image_id": "7", "caption": "x"}], COCO, "duplicate predictions: 7."),
        ([*PREDICTIONS, {"image_id": "Scene_9.jpg", "caption": "x"}], COCO, "duplicate predictions: 8 = Scene_9.jpg."),
        (renamed(lambda key: key + 2), COCO, "lacks: 10, 11. An id there looks like 7 or Scene_8.jpg."),
        (renamed(lambda key: f"{key:03}"), karpathy(), "could name several images: 008, 009."),
        (renamed(lambda key: f"{key + 1:03}"), karpathy(), 'Write "008.tif" or 7 for it'),
        ([{"image_id": key, "caption": ["a", "b"]} for key in TEXTS], COCO, "[0], [1], [2]: this is a list"),
        ({"format": 1, "images": {"test": 3}}, COCO, "holds a report, not predictions"),
        ({7: "a", 1: "b", 8: "c"}, karpathy(), "2 in test, 1 in train. Outside test: 1."),
        (PREDICTIONS, COCO | {"annotations": COCO["annotations"][:4]}, "1 image with no reference: 9."),
        ([{"image_id": 7, "caption": None}], COCO, "[0]: the caption is null"),
        ([{"image_id": True, "caption": "a"}], COCO, "[0]: the id is True"),
        ([{"image_id": 7}], COCO, "no field holds the predictions"),
        ([*PREDICTIONS, {"image_id": 7}], COCO, '[3]: no "caption"'),
        ({7: "a " * 6000}, COCO, "the limit is 10,000"),
        ([], COCO, "holds no predictions"),
        (karpathy(), PREDICTIONS, "holds references, not predictions"),
        (PREDICTIONS, {"images": [], "annotations": []}, "holds no captions"),
    ],
)
def test_bad_input_is_named(tmp_path, predictions, references, message):
    with pytest.raises(rsic.InputError, match=r"(?s)(guess|truth)\.json.*" + re.escape(message)):
        score(write_json(tmp_path / "guess.json", predictions), write_json(tmp_path / "truth.json", references))


def test_json_lines(tmp_path):
    (file := tmp_path / "guess.JSONL").write_text("\r\n\r\n".join(map(json.dumps, PREDICTIONS)), encoding="utf-8-sig")
    assert score(file) == score()
    file.write_text("{}\n\n{oops}")
    with pytest.raises(rsic.InputError, match="line 3, column 2"):
        score(file)


def test_numbers_from_file_names_are_refused_even_for_a_subset():
    images = read_json(real_data("ucm/dataset.json"))["images"]
    stems = {image["filename"].partition(".")[0]: "a road" for image in images[:-1] if image["split"] == "test"}
    with pytest.raises(rsic.InputError, match=re.escape("81.jpg has the id 80")):
        score(stems, real_data("ucm"), split="test", subset=True)


def test_likely_slips_get_a_note_or_a_message(tmp_path):
    score({key: f"<start> {text} <end>" for key, (text, _) in TEXTS.items()}, PREDICTIONS, note=(notes := []).append)
    assert all(any(text in note for note in notes) for text in ("removed start", "rsic compare", "unreliable on 3"))
    with pytest.raises(rsic.InputError, match="is a folder"):
        score(tmp_path)
    with pytest.raises(rsic.InputError, match="--split is train, but the prediction list has 3 in test"):
        score(references=karpathy(), split="train")
    with pytest.raises(rsic.InputError, match="different splits"):
        rsic.compare(PREDICTIONS, {1: "a"}, karpathy())


def test_compare_pairs_images_by_id_and_gives_a_plain_verdict():
    references = {i: [f"w{i} lies beside w{i + 1} and w{i + 2}"] for i in range(40)}
    good, poor = ({i: " ".join(texts[0].split()[: keep + i % 2]) for i, texts in references.items()} for keep in (5, 2))
    result = rsic.compare(good, dict(reversed(poor.items())), references, **NATIVE)
    cider = result["differences"]["cider"]
    assert cider["difference"] == pytest.approx(
        score(good, references)["scores"]["cider"] - result["b"]["scores"]["cider"]
    )
    assert result["verdict"] == "A is better" and 0 < cider["interval"][0] < cider["difference"] < cider["interval"][1]
    assert rsic.compare(poor, good, references, **NATIVE)["verdict"] == "B is better"
    assert rsic.compare(good, good, references, **NATIVE)["verdict"] == "no clear difference"

    del good[0], poor[1]
    with pytest.raises(rsic.InputError, match="missing: 0"):
        rsic.compare(good, poor, references, **NATIVE)
    assert rsic.compare(good, poor, references, subset=True, **NATIVE)["signature"].endswith("images:38|subset-of:40")
