import re

import pytest

from rsic.data.dataset import SPLITS
from rsic.data.loading import load_dataset
from rsic.errors import InputError
from tests.helpers import edit_images, real_data


@pytest.mark.parametrize(
    ("name", "sizes", "wordless"),
    [
        ("ucm", [1680, 210, 210], 0),
        ("sydney", [497, 58, 58], 0),
        pytest.param("rsicd", [8734, 1094, 1093], 3, marks=pytest.mark.soak),
    ],
)
def test_the_public_datasets_load(name, sizes, wordless):
    dataset = load_dataset(str(real_data(name)))
    captions = [words for image in dataset.images for words in image.captions]
    assert [len(dataset.split(split)) for split in SPLITS] == sizes
    assert (dataset.wordless_captions, len(captions)) == (wordless, 5 * sum(sizes) - wordless)
    assert all(word and word == word.lower() for words in captions for word in words)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"val"', '" Validation"').replace('"train"', '"restval"').encode(),
        lambda text: text.replace('"filename"', '"FileName"').replace('"on"', '"ON", ""').encode(),
    ],
)
def test_other_ways_of_saving_give_the_same_dataset(own_scenes, resave):
    (own_scenes / "other.JSON").write_bytes(resave((own_scenes / "dataset.json").read_text()))
    assert load_dataset(str(own_scenes / "other.JSON")).images == load_dataset(str(own_scenes)).images


def test_the_raw_text_is_a_choice_and_serves_where_there_are_no_tokens(own_scenes):
    sentence = {"raw": "It's a farmland.", "tokens": ["It's", "a", "formland"]}
    edit_images(own_scenes, lambda images: images[0].update(sentences=[sentence]))
    tokens, raw = (load_dataset(str(own_scenes), text) for text in ("tokens", "raw"))
    assert (tokens.tokenizer, tokens.images[0].captions) == ("tokens", (("it's", "a", "formland"),))
    assert (raw.tokenizer, raw.images[0].captions) == ("ptb", (("it", "'s", "a", "farmland"),))
    edit_images(own_scenes, lambda images: [one.pop("tokens") for image in images for one in image["sentences"]])
    only_raw = load_dataset(str(own_scenes))
    assert (only_raw.tokenizer, only_raw.images[0].captions) == ("ptb", raw.images[0].captions)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sentences": []}, "images[3] (3.png): the image has no caption"),
        ({"sentences": [{"tokens": [""]}]}, "images[3] (3.png): the image has no caption"),
        ({"sentences": [{"tokens": "a road"}]}, 'sentences[0]: "tokens" is not a list'),
        ({"sentences": [{"tokens": ["ab"] * 4000}]}, "the limit is 10,000"),
        ({"split": "tset"}, "\"split\" is 'tset'"),
        ({"filename": "../dataset.json"}, "leaves the dataset"),
        ({"filename": "a/../3.png"}, "leaves the dataset"),
        ({"filepath": "a\\..\\.."}, "leaves the dataset"),
        ({"filename": "4.png"}, '2 images have the filename "4.png"'),
        ({"imgid": "4"}, '2 images have the imgid "4"'),
        ({"Split": "val"}, '"split" appears twice'),
    ],
)
def test_a_bad_entry_is_named(own_scenes, fields, message):
    edit_images(own_scenes, lambda images: images[3].update(fields))
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(own_scenes))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b'{"images":\n[1,]}', "line 2, column .: not JSON near"),
        (b'{"images": [], "annotations": [{"image_id": 1, "caption": "a"}]}', 'no "file_name"'),
        (b"[]", "holds no captions"),
        (b'"\xe9 a"', "not UTF-8"),
        (b"[" * 100_000, "nested"),
        (b'{"images": [{"filename": "a", "split": "val", "sentences": [{"raw": "a"}]}]}', "the train split is empty"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, data, message):
    (tmp_path / "dataset.json").write_bytes(data)
    with pytest.raises(InputError, match=f"(?s)dataset.json.*{message}"):
        load_dataset(str(tmp_path))
