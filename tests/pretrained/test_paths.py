"""The fast and the plain path, against transformers' own forward pass with a row for each caption."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rsic.data.tokenizer import words_of
from rsic.decoding.captions import write_captions
from rsic.models.prefix import Prefix
from rsic.models.vision_language import FastVisionLanguage, PlainVisionLanguage, why_not_fast
from rsic.pretrained.files import BaseModelRequest
from rsic.pretrained.loading import load_network
from rsic.pretrained.prompt import prompt_of
from rsic.pretrained.tower import image_tokens, packed, unpacked
from rsic.spec.settings import Decoding
from rsic.store import open_store
from rsic.training.batching import Inputs, TrainingCaptions
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from rsic.training.pretrained import tokenizer_of
from tests.pretrained.reference import caption_loss, labelled_row, pixels
from tests.tiny_models import FAST, LANGUAGE_MODELS, PLAIN, SIDE

CAPTIONS = [["There is a road.", "There is a river near 2 ponds.", "There is a road."], ["Trees."], ["A road", "A"]]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    store = open_store(tmp_path_factory.mktemp("store"))

    def fetched(name):
        request = BaseModelRequest(tiny(name), "language_model" if name in LANGUAGE_MODELS else "model")
        return request.stored(store) or request.fetch(store)

    return fetched


def with_trained_adapters(model):
    """A new adapter adds nothing, and half of it has no gradient."""
    torch.manual_seed(0)
    for name, weights in model.state_dict().items():
        weights.normal_(std=0.1) if "lora_" in name else None
    return model


def built(base, name, images):
    network, prompt = load_network(base(name), reads_images=True), prompt_of(base(name), SIDE, None)
    model = with_trained_adapters((FastVisionLanguage if name in FAST else PlainVisionLanguage)(network, prompt, 4))
    values = image_tokens(network, prompt, images).numpy() if name in FAST else packed(images)
    return model, prompt.tokenizer(), Inputs({"tokens": values}, np.arange(len(images)), CPU)


def gradients(model, loss):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])]
    )


@pytest.mark.parametrize("name", FAST + PLAIN)
def test_loss_and_gradients_cover_the_caption_and_its_end_token_as_in_a_row_for_each_caption(name, base, tiny):
    model, tokenizer, inputs = built(base, name, images := pixels(3))
    batch = TrainingCaptions([list(map(words_of, each)) for each in CAPTIONS], inputs, tokenizer, 99).batch(
        np.arange(6)
    )
    rows = [
        labelled_row(name, tiny(name), image, text)
        for image, each in zip(images, CAPTIONS, strict=True)
        for text in each
    ]

    found = batch_loss(model, positive_cross_entropy, batch)
    expected = sum(caption_loss(model.network, *row) for row in rows) / len(rows)

    assert len(batch.targets) == sum(scored for _, scored in rows)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(model, found), gradients(model, expected), rtol=1e-3, atol=1e-4)
    assert all("lora_" in key and "vis" not in key for key in model.state_dict())


@pytest.mark.parametrize("name", FAST + PLAIN)
def test_an_image_gets_the_same_caption_alone_and_in_a_batch(name, base):
    model, tokenizer, inputs = built(base, name, pixels(3))
    for decoding in (Decoding(6), Decoding(4, beam_width=2)):
        together = write_captions(model, inputs, tokenizer, decoding)
        alone = [
            write_captions(model, Inputs(inputs.arrays, np.array([row]), CPU), tokenizer, decoding)[0]
            for row in range(3)
        ]
        assert together == alone
    assert len(set(together)) > 1


@pytest.mark.parametrize("name", FAST + PLAIN)
def test_only_an_architecture_that_fits_takes_the_fast_path(name, base):
    reason = why_not_fast(load_network(base(name), reads_images=True), prompt_of(base(name), SIDE, None))
    assert (reason is None) == (name in FAST)


def test_a_model_that_would_compute_something_else_on_the_fast_path_is_found_out(base):
    network = load_network(base("llava"), reads_images=True)
    network.register_forward_hook(lambda _, __, output: output.logits.mul_(1.1) is None or None)
    assert "logits differ" in why_not_fast(network, prompt_of(base("llava"), SIDE, None))


@pytest.fixture(scope="module", params=LANGUAGE_MODELS)
def prefix(request, base):
    torch.manual_seed(0)
    model = Prefix(load_network(base(request.param), reads_images=False), 5, False, 2)
    return with_trained_adapters(model), tokenizer_of(base(request.param))


_WORDS = st.lists(st.sampled_from(["a", "road", "Trees,"]), min_size=1, max_size=5).map(tuple)


@settings(max_examples=8)
@given(st.lists(st.lists(_WORDS, min_size=1, max_size=4), min_size=1, max_size=3))
@torch.no_grad()
def test_any_tree_of_captions_and_its_steps_give_the_language_models_own_logits(prefix, captions):
    model, tokenizer = prefix
    features = np.random.default_rng(0).standard_normal((len(captions), 5), np.float32)
    every = TrainingCaptions(captions, Inputs({"pooled": features}, np.arange(len(captions)), CPU), tokenizer, 99)
    batch = every.batch(np.arange(len(every)))
    found, prompts = model(batch).logits, model.prompt(batch.features)[0]

    torch.testing.assert_close(torch.cat([logits for logits, _ in model.steps(batch)]), found, rtol=1e-4, atol=1e-4)
    for caption, image in enumerate(batch.image_of):
        ids = batch.inputs[mine := batch.caption_of == caption][1:]
        row = torch.cat([prompts[image], model.network.get_input_embeddings()(ids)])
        expected = model.network(inputs_embeds=row[None]).logits[0, -len(ids) - 1 :]
        torch.testing.assert_close(found[mine], expected, rtol=1e-4, atol=1e-4)


def test_the_name_of_a_special_token_in_a_caption_stays_text(base):
    tokenizer = prompt_of(base("smolvlm"), SIDE, None).tokenizer()
    ids = tokenizer.encode(words := words_of("An <image> and <end_of_utterance> of 北京."))
    assert tokenizer.decode(ids) == words
    assert not {tokenizer.end, *tokenizer.banned} & set(ids)


def test_packed_pixels_are_exact():
    images = np.concatenate([pixels(1), np.full((1, SIDE, SIDE, 3), 255, np.uint8)])
    assert (unpacked(torch.as_tensor(packed(images))) == images).all()
