import pytest
from hypothesis import given
from hypothesis import strategies as st

import rsic
from rsic.data.cleaning import Cleaner
from rsic.data.loading import read_dataset
from rsic.data.ptb import as_text, tokenize
from tests.helpers import edit_images, real_data, tiny_spec
from tests.oracle import oracle_scores

NATIVE = {"meteor": False, "spice": False}
REFERENCES = {1: ["A road by trees.", "A long road."], 2: ["Two white planes.", "Planes are parked."], 3: ["A pond."]}
PREDICTIONS = {1: "a long road by trees", 2: "two planes are parked", 3: "a green pond"}
MARKED = [
    "<start> {} <end> <pad> <pad>",
    "startseq {} endseq",
    "<START_TOKEN> {} <END_TOKEN>",
    "</s>{}</s>",
    "<bos>{}<end_of_turn><eos>",
    "[CLS] {} [SEP] [PAD]",
    "{}<|im_end|>",
    "<|im_start|>assistant\n{}<|endoftext|>",
    "{}<\uff5cend\u2581of\u2581sentence\uff5c>",
    "start {} end",
    "{} end",
    "USER: <image>\nDescribe the image. ASSISTANT: {}",
    "system\nBe brief.\nuser\nDescribe it.\nassistant\n{}",
    "[INST] Describe it. [/INST] {}",
    "<think>\nIs it a lake?\n</think>\n<answer>{}</answer>",
    "caption en\n{}",
]


@pytest.mark.parametrize("form", MARKED)
def test_marks_change_no_score_and_show_in_a_note_and_the_signature(form):
    plain = rsic.score(PREDICTIONS, REFERENCES, **NATIVE)
    predictions = {key: form.format(text) for key, text in PREDICTIONS.items()}
    references = {key: list(map(form.format, texts)) for key, texts in REFERENCES.items()}
    for files in ((predictions, REFERENCES), (PREDICTIONS, references)):
        result = rsic.score(*files, **NATIVE, note=(notes := []).append)
        assert result == plain | {"signature": plain["signature"].replace("ptb", "ptb+no-marks")}
        assert any("removed start, end or padding marks" in note for note in notes)


def test_sentences_that_really_end_in_end_stay_whole():
    assert not Cleaner().has_bare_marks(map(tokenize, ["A road with a dead end.", "A pier at the end."]))


def test_an_unknown_word_stays_and_is_counted():
    cleaner = Cleaner()
    assert cleaner.words("<s> a <unk> road", tokenize) == ("a", "<unk>", "road")
    assert "stays as a word in 1 caption" in list(cleaner.notes())[-1]


PIECES = "start end pad s seq token sequence < > [ ] ( é 공항 . a 3"


@given(st.lists(st.sampled_from(PIECES.split()), max_size=8))
def test_ordinary_text_is_tokenized_as_it_is(words):
    assert (cleaner := Cleaner()).words(text := " ".join(words), tokenize) == tokenize(text) and not cleaner.changes


@pytest.mark.parametrize("name", ["ucm", "sydney", "rsicd", "scoring/coco_fakecap_references.json"])
def test_no_caption_of_the_public_datasets_is_changed(name):
    assert not read_dataset(str(real_data(name)), "raw").changes


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("两架 飞机。", "两 架 飞 机"),
        ("Boeing 747が駐機、", "boeing 747 が 駐 機"),
        ("แม่น้ำ", "แ ม่ น้ ำ"),
    ],
)
def test_a_script_without_spaces_is_split_into_characters_and_joined_again(text, tokens):
    words = Cleaner().words(text, tokenize)
    assert words == tuple(tokens.split()) == Cleaner().words(as_text(words), tokenize)
    assert as_text(words).endswith("".join(words[-3:]))


def test_chinese_is_scored_by_characters():
    references, predictions = (
        {1: ["路边有树。", "一条长路。"], 2: ["两架白色飞机。"]},
        {1: "路边有很多树", 2: "两架飞机。"},
    )
    result = rsic.score(predictions, references, **NATIVE)
    expected = oracle_scores(
        [tuple(text.rstrip("。")) for text in predictions.values()],
        [[tuple(text[:-1]) for text in texts] for texts in references.values()],
    )
    assert result["scores"]["cider"] == pytest.approx(expected["cider"][0]) and result["scores"]["cider"] > 1
    assert "|tokeniser:ptb+characters|" in result["signature"]


def rewrite(folder, change):
    def edit(images):
        for sentence in (sentence for image in images for sentence in image["sentences"]):
            sentence["tokens"] = change(sentence["tokens"])

    edit_images(folder, edit)


def test_training_sees_no_marks_and_learns_characters(own_scenes, tmp_path):
    spec = tiny_spec(own_scenes, epochs=2, min_word_count=1)
    plain = rsic.train(spec, tmp_path)
    rewrite(own_scenes, lambda tokens: ["<start>", *tokens, "<end>"])
    assert rsic.train(spec, tmp_path)["id"] == plain["id"]
    rewrite(own_scenes, lambda tokens: ["".join(chr(0x4E00 + len(token)) for token in tokens[1:-1]) + "。"])
    trial = rsic.train(spec | {"epochs": 12}, tmp_path)
    assert trial["test"]["bleu2"] > 0.2 and all(" " not in row["caption"] for row in trial["predictions"])
