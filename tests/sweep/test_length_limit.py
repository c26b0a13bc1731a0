"""Captions are written whole: at their length, and with their brackets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rsic
from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.ptb import ScoringTokenizer, as_text, tokenize
from rsic.data.splits import Split
from rsic.sweep.splits import default_length
from tests.helpers import edit_images, finished_run, read_json, tiny_model_spec


def reword(folder, text):
    def change(images):
        for image in images:
            image["sentences"] = [{"raw": text(image["sentences"][0]["raw"])}]

    edit_images(folder, change)


@pytest.mark.parametrize(
    ("lengths", "limit"),
    [([5, 30], 30), ([5] * 99 + [31], 31), ([10] * 5_000 + [400], 30), ([60] * 5_000 + [400], 60), ([2_000], 1_000)],
)
def test_the_default_holds_all_but_one_caption_in_a_thousand(lengths, limit):
    train = Split([0], [tuple(("a",) * length for length in lengths)], [0])
    assert default_length(train) == limit


def test_long_captions_score_as_short_ones_and_a_given_limit_is_reported(own_scenes, tmp_path):
    reword(own_scenes, lambda text: " ".join(np.resize(text.split(), 60)))
    whole = finished_run(tiny_model_spec(own_scenes, "consensus"), tmp_path)
    assert whole["trials"][0]["captions"]["test"]["mean_length"] == 60 and whole["trials"][0]["val"]["cider"] > 0.5
    assert not whole["cut_captions"]
    cut = finished_run(tiny_model_spec(own_scenes, "consensus", max_words=30), tmp_path)
    assert cut["trials"][0]["val"]["cider"] < 0.001
    assert cut["cut_captions"] == {"max_words": 30, "training": 16, "of": 16}
    assert "max_words: 30" in (page := rsic.report("tiny", tmp_path, "html")) and page.count("max_words") > 1


def test_brackets_are_shown_as_brackets(own_scenes, tmp_path):
    reword(own_scenes, lambda text: f"{text} (seen [from] above)")
    (trial,) = finished_run(tiny_model_spec(own_scenes, "consensus"), tmp_path)["trials"]
    predictions = read_json(tmp_path / "runs/tiny" / trial["predictions"])
    captions = [
        *(row["caption"] for row in predictions),
        *rsic.load(tmp_path / "runs/tiny", True).caption(own_scenes / "images/0.png"),
    ]
    assert all(caption.endswith(" (seen [from] above)") for caption in captions)
    assert rsic.score(predictions, own_scenes, meteor=False, spice=False)["scores"]["bleu4"] == trial["test"]["bleu4"]
    assert "-lrb-" not in rsic.report("tiny", tmp_path, "html") + rsic.report("tiny", tmp_path, "csv")


@given(st.lists(st.sampled_from([*"()[]{}", "a", "road", "123", "456-7890", "8", "'s", "=", "%"]), max_size=8))
def test_the_text_scores_as_its_words_do(parts):
    words = tokenize(" ".join(parts))
    assert tokenize(as_text(words)) == tokenize(" ".join(words)) and "-lrb-" not in as_text(words)
    words = tuple(word for word in words if "\xa0" not in word)  # a Karpathy file's tokens hold no space
    own = ScoringTokenizer.of(Dataset(None, "", (CaptionedImage(0, "", "test", ((*words, "ground."),)),), "tokens"))
    assert own(as_text((*words, "ground."))) == (*words, "ground.")
