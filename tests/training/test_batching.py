import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsic.data.vocabulary import END, START, Vocabulary
from rsic.training.batching import TrainingCaptions
from tests.plain import padded

CAPTION = st.lists(st.sampled_from("abc"), min_size=1, max_size=7).map(tuple)


@given(st.lists(st.lists(CAPTION, min_size=1, max_size=4), min_size=1, max_size=6), st.integers(1, 9))
def test_an_epoch_holds_each_caption_once_with_its_own_image(images, batch_size):
    vocabulary = Vocabulary.of([tuple("abc")], 1)
    captions = TrainingCaptions(images, torch.arange(len(images))[:, None], vocabulary, max_words=5)
    seen = []
    for batch in captions.shuffled(batch_size, np.random.default_rng(0)):
        assert len(batch.features.unique()) == len(batch.features) <= batch_size
        for image, inputs, targets, real in zip(batch.features[batch.image_of], *padded(batch), strict=True):
            *words, last = targets[real].tolist()
            assert (inputs[real].tolist(), last) == ([START, *words], END)
            seen.append((image.item(), vocabulary.decode(words)))
    assert sorted(seen) == sorted((i, words[:5]) for i, image in enumerate(images) for words in image)
