import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsic.data.tokenizer import WordTokenizer
from rsic.training.batching import TrainingCaptions
from tests.plain import padded
from tests.zoo import END, START

CAPTION = st.lists(st.sampled_from("abc"), min_size=1, max_size=7).map(tuple)


@given(
    st.lists(st.lists(CAPTION, min_size=1, max_size=4), min_size=1, max_size=6),
    st.integers(1, 9),
    st.sampled_from(["caption", "image"]),
)
def test_an_epoch_holds_each_caption_once_with_its_own_image(images, batch_size, by):
    tokenizer = WordTokenizer.of([tuple("abc")], 1)
    captions = TrainingCaptions(images, torch.arange(len(images))[:, None], tokenizer, max_words=5)
    seen = []
    for batch in captions.shuffled(batch_size, np.random.default_rng(0), by):
        assert len(batch.features.unique()) == len(batch.features) <= batch_size
        for image, inputs, targets, real in zip(batch.features[batch.image_of], *padded(batch), strict=True):
            *words, last = targets[real].tolist()
            assert (inputs[real].tolist(), last) == ([START, *words], END)
            seen.append((image.item(), tokenizer.decode(words)))
    assert sorted(seen) == sorted((i, words[:5]) for i, image in enumerate(images) for words in image)


def test_by_image_a_batch_holds_whole_images_in_a_new_order_each_epoch():
    captions = TrainingCaptions([[("a",)] * 5] * 12, torch.arange(12), WordTokenizer.of([("a",)], 1), max_words=5)
    first, second = (
        [b.features.tolist() for b in captions.shuffled(15, np.random.default_rng(n), "image")] for n in (0, 1)
    )
    assert list(map(len, first)) == [3] * 4 and first != second
