"""Every trained model at a tiny size, with random inputs. A model that joins `RECIPES` joins these tests."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from rsic.data.tokenizer import WordTokenizer
from rsic.models.base import Batch, Cells
from rsic.spec.loading import load_spec
from rsic.spec.registry import RECIPES, Component, is_pretrained, is_trained
from rsic.spec.settings import defaults
from rsic.training.loop import build_model

TOKENIZER = WordTokenizer.of([tuple("abcd")], 1)
START, END, UNKNOWN = TOKENIZER.start, TOKENIZER.end, TOKENIZER.unknown
WORDS = TOKENIZER.encode(tuple("abcd"))
# No two sizes are equal, so that a mix-up cannot pass.
FEATURES, CLASSES, CELLS = 10, 9, 5
TINY = {"embedding_size": 6, "hidden_size": 8, "layers": 2, "heads": 2, "feed_forward_size": 12}
# Each is an image and its targets, longest first. Image 2 has none, and an image's captions are not adjacent.
# Two start alike, and two are the same.
CAPTIONS = [
    (1, [3, 4, 4, 6, 5, END]),
    (3, [5, UNKNOWN, 3, 3, END]),
    (0, [6, 3, END]),
    (1, [3, 4, END]),
    (0, [6, 3, END]),
    (3, [4, END]),
    (1, [END]),
]

ZOO = {
    name if plugin == "none" else f"{name}+{plugin}": {"model": name, "plugin": plugin}
    for name, recipe in RECIPES.items()
    if is_trained(name) and not is_pretrained(name)
    for plugin in (("none", "v", "vt") if recipe.has_plugin else ("none",))
}
ZOO["nic+grid"] = {"model": "nic", "features": "grid"}


@cache
def config_of(name, **settings):
    sizes = {key: size for key, size in TINY.items() if key in defaults(ZOO[name], "paper")}
    return load_spec({"name": "zoo", "dataset": "unread", **ZOO[name], **sizes, **settings}).trials()[-1]


@torch.no_grad()
def build(name, **settings):
    """In eval mode. Noise makes every bias and norm count, and makes the captions depend on the image."""
    torch.manual_seed(0)
    config = config_of(name, **settings)
    widths = {"pooled": FEATURES, "cells": FEATURES, "classes": CLASSES}
    model = build_model(Component(config.model), config, widths, len(TOKENIZER))
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    # Otherwise one word wins everywhere, and every caption is the same.
    model.output.weight *= 3
    first_words = batch_of(features_of(name, 8, seed=1), [(image, [END]) for image in range(8)])
    model.output.bias -= model.eval()(first_words).logits.mean(dim=0)
    model.output.bias[END] -= 0.5
    return model


def features_of(name, images=4, seed=0):
    """Images lack 0, 2, 4, 1... of their cells. Retrieved captions differ in length, and the last repeats the first."""
    config, generator = config_of(name), torch.Generator().manual_seed(seed)
    if config.features == "pooled":
        return 2 * torch.randn(images, FEATURES, generator=generator)
    is_real = torch.arange(CELLS) < CELLS - 2 * torch.arange(images)[:, None] % CELLS
    values = 2 * torch.randn(images, CELLS, FEATURES, generator=generator) * is_real[:, :, None]
    classes = 2 * torch.randn(images, CLASSES, generator=generator)
    retrieved = torch.randint(UNKNOWN, len(TOKENIZER), (images, 5, 4), generator=generator)
    retrieved[torch.arange(4) >= torch.randint(1, 5, (images, 5, 1), generator=generator)] = END
    retrieved[:, -1] = retrieved[:, 0]
    cells = Cells(values, is_real, classes if "classes" in config.kinds else None)
    return with_retrieved(cells, retrieved) if config.search else cells


def with_retrieved(cells, tokens):
    return replace(cells, retrieved=tokens, retrieved_is_real=tokens != END)


def pick(features, images):
    if not isinstance(features, Cells):
        return features[images]
    return Cells(*(None if part is None else part[images] for part in vars(features).values()))


@dataclass
class Table:
    """Features as `Images`."""

    features: torch.Tensor | Cells
    device = torch.device("cpu")

    def __len__(self):
        return len(self.features)

    def __getitem__(self, images):
        return pick(self.features, images)


def batch_of(features, captions=CAPTIONS):
    """Packed by hand, so that these tests do not lean on rsic's packing. `captions` come longest first."""
    steps = [[words for _, words in captions if step < len(words)] for step in range(len(captions[0][1]))]
    inputs = [[START, *words][step] for step, running in enumerate(steps) for words in running]
    targets = [words[step] for step, running in enumerate(steps) for words in running]
    image_of = [image for image, _ in captions]
    return Batch.of(features, *map(np.array, (image_of, inputs, targets)), list(map(len, steps)))


def by_caption(batch, values):
    """[N, ...] in step order, to one tensor for each caption."""
    steps = values.split(batch.running)
    return [torch.stack([step[row] for step in steps if row < len(step)]) for row in range(len(batch.image_of))]


def forced(model, features, captions=CAPTIONS):
    """Each caption's logits, [steps, K], by teacher forcing."""
    batch = batch_of(features, captions)
    return by_caption(batch, model(batch).logits)


def stepped(model, features, image, words):
    """The same for one caption, by steps, with its image alone."""
    state, found = model.start(model.encode(pick(features, [image]))), []
    for word in [START, *words[:-1]]:
        logits, state = model.step(state, torch.tensor([word]))
        found.append(logits[0])
    return torch.stack(found)


def until_end(row):
    """A decoder's row as targets: with one END, or none if it was cut."""
    return row[: row.index(END) + 1] if END in row else row


def gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True))


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
