import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rsic
from rsic.data.cleaning import as_typed
from rsic.data.loading import read_dataset
from rsic.data.splits import Split
from rsic.data.subwords import SubwordTokenizer
from rsic.data.tokenizer import words_of
from tests.helpers import ROOT, edit_images, finished_run, read_json, tiny_model_spec

TEXTS = ["Two ponds (3.5 ha), near Zürich!", "机场 有两架飞机。", "Дорога вдоль реки; 50% in shade", "a <END> b"]


def tokenizer_for(texts, max_words=30):
    words = [(words_of(text.lower()),) for text in texts]
    return SubwordTokenizer.of(Split(list(range(len(texts))), words, [], typed=[(text,) for text in texts]), max_words)


TOKENIZER = tokenizer_for(TEXTS * 2)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"]), max_size=30) | st.sampled_from(TEXTS))
def test_any_text_comes_back_as_it_was_typed_and_holds_no_special_token(text):
    ids = TOKENIZER.encode(words_of(text))
    assert TOKENIZER.decode([*ids, TOKENIZER.end]) == words_of(text)
    assert not {TOKENIZER.start, TOKENIZER.end} & set(ids)


def test_another_process_and_the_stored_form_give_the_same_subwords():
    code = "import json; from tests.data.test_subwords import TOKENIZER; print(json.dumps(TOKENIZER.as_json()))"
    stored = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))
    assert stored == TOKENIZER.as_json() and stored["merges"]
    assert SubwordTokenizer(stored).encode(words_of(TEXTS[0])) == TOKENIZER.encode(words_of(TEXTS[0]))


def test_no_caption_within_max_words_is_truncated():
    tokenizer = tokenizer_for(["a road"] * 50 + [rare := "Xq7 Zw9!? Kjv"], max_words=3)
    assert tokenizer.most_tokens(3) == len(tokenizer.encode(words_of(rare))) > 10


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'image,caption\n1.jpg,"<start> Two  Ponds,\n3 ha. <end>"\n1.jpg,...\n2.jpg,A road'),
        ("a.csv", 'image,caption\n1.jpg,"start Two Ponds, 3 ha. end"\n2.jpg,Start A road end.'),
        ("a.json", '[{"image_id": 1, "caption": " Two Ponds, 3 ha."}, {"image_id": 2, "caption": "A road"}]'),
    ],
)
def test_a_dataset_keeps_its_captions_as_typed_without_their_marks(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert [image.typed for image in read_dataset(str(tmp_path / name)).images] == [("Two Ponds, 3 ha.",), ("A road",)]
    assert as_typed("3\u00a0km") == "3\u00a0km"


@pytest.mark.parametrize(("model", "changes"), [("lstm", {"scst": "sample", "scst_epochs": 1}), ("retrieval", {})])
def test_a_model_writes_case_punctuation_and_other_scripts(model, changes, own_scenes, tmp_path):
    text = "Pond №3 (Zürich), 机场 北!"
    edit_images(own_scenes, lambda images: [image.update(sentences=[{"raw": text}] * 4) for image in images])
    spec = tiny_model_spec(own_scenes, model, tokenizer="subword", epochs=1, batch_size=1, **changes)
    results = finished_run(spec, tmp_path)
    written = read_json(tmp_path / "runs/tiny" / results["trials"][0]["predictions"])
    assert {each["caption"] for each in written} == {text}
    assert (
        results["trials"][0]["test"]["bleu4"] == pytest.approx(1) == results["trials"][0]["captions"]["test"]["copied"]
    )
    assert set(rsic.load(tmp_path / "runs/tiny", trust_code=True).caption(own_scenes / "images")) == {text}


def test_only_a_subword_trial_is_trained_again_when_the_letter_case_changes(own_scenes, tmp_path):
    def keys():
        spec = tiny_model_spec(own_scenes, "lstm", tokenizer=["words", "subword"], epochs=1)
        return {trial["config"]["tokenizer"]: trial["id"] for trial in finished_run(spec, tmp_path)["trials"]}

    before = keys()
    edit_images(own_scenes, lambda images: [s.update(raw=s["raw"].upper()) for i in images for s in i["sentences"]])
    assert (after := keys())["words"] == before["words"] and after["subword"] != before["subword"]
