import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsic.data.tokenizer import WordTokenizer
from rsic.training.batching import TrainingCaptions

IMAGES = st.lists(st.lists(st.text("ab", max_size=5).map(tuple), min_size=1, max_size=5), min_size=1, max_size=4)


@given(IMAGES)
def test_each_prefix_of_an_images_captions_appears_once_and_follows_its_parent(images):
    captions = TrainingCaptions(images, torch.zeros(len(images), 1), WordTokenizer.of([tuple("ab")], 1), max_words=30)
    batch = captions.batch(np.arange(len(captions)))
    so_far, expected = [(image,) for image in batch.image_of.tolist()], []
    for caption, word in zip(batch.caption_of.tolist(), batch.inputs.tolist(), strict=True):
        so_far[caption] += (word,)
        expected.append(so_far[caption])

    prefixes, found = batch.prefixes, []
    for number, word in enumerate(prefixes.words[prefixes.word_of].tolist()):
        is_first = number < prefixes.counts[0]
        found.append((*([prefixes.image_of[number].item()] if is_first else found[prefixes.parents[number]]), word))
    assert sorted(found) == sorted(set(expected))
    assert [found[number] for number in prefixes.of_word] == expected
    assert [expected[word] for word in prefixes.owners] == found
    assert [len(each) - 2 for each in found] == [step for step, n in enumerate(prefixes.counts) for _ in range(n)]
    assert prefixes.image_of.tolist() == [each[0] for each in found]
    assert prefixes.most_of_an_image == prefixes.image_of.bincount().max()
