"""The reference implementation for speed: the CNN + LSTM recipe in plain PyTorch, with no code of rsic.

It does what a careful researcher would do. Features are extracted once, the decoder is `nn.LSTM`, a batch is padded
only to its longest caption, and pycocoevalcap's CIDEr validates each epoch. It prints one JSON object.

    python tests/benchmarks/reference.py data/ucm --epochs 3
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from pycocoevalcap.cider.cider import Cider
from torch import nn
from torch.nn.utils.rnn import pad_sequence

WIDTH, BATCH_CAPTIONS, BATCH_IMAGES, LEARNING_RATE, MAX_WORDS = 512, 64, 16, 1e-4, 30
END, START, IGNORED = 0, 1, -100


class Decoder(nn.Module):
    def __init__(self, feature_size, vocabulary_size):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, WIDTH)
        self.lstm = nn.LSTM(feature_size + WIDTH, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, vocabulary_size)

    def forward(self, features, words, state=None):
        image = features[:, None].expand(-1, words.shape[1], -1)
        hidden, state = self.lstm(torch.cat([image, self.embedding(words)], dim=2), state)
        return self.output(hidden), state


def caption_loss(logits, targets, gamma):
    """Truncated cross entropy, summed over a caption's words and averaged over the captions."""
    is_word = targets != IGNORED
    losses = F.cross_entropy(logits[is_word], targets[is_word], reduction="none")
    return losses.clamp(min=-math.log1p(-gamma)).sum() / len(targets)


@torch.inference_mode()
def extract(paths, backbone, device):
    network = timm.create_model(backbone, pretrained=True, num_classes=0).eval().to(device)
    mean, std = (torch.tensor(network.pretrained_cfg[key], device=device)[:, None, None] for key in ("mean", "std"))
    features = []
    for first in range(0, len(paths), BATCH_IMAGES):
        batch = paths[first : first + BATCH_IMAGES]
        images = [Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR) for path in batch]
        pixels = torch.as_tensor(np.stack(images), device=device).permute(0, 3, 1, 2).contiguous()
        features.append(network((pixels / 255 - mean) / std).cpu())
    return torch.cat(features)


def train_epoch(model, optimizer, features, image_of, captions, gamma):
    model.train()
    for batch in torch.randperm(len(captions)).split(BATCH_CAPTIONS):
        chosen = [captions[number] for number in batch.tolist()]
        inputs = pad_sequence([caption[:-1] for caption in chosen], batch_first=True)
        targets = pad_sequence([caption[1:] for caption in chosen], batch_first=True, padding_value=IGNORED)
        logits, _ = model(features[image_of[batch]], inputs.to(features.device))
        optimizer.zero_grad()
        caption_loss(logits, targets.to(features.device), gamma).backward()
        optimizer.step()


@torch.no_grad()
def greedy_cider(model, features, references, vocabulary):
    model.eval()
    words, state, steps = torch.full((len(features), 1), START, device=features.device), None, []
    has_ended = torch.zeros_like(words, dtype=torch.bool)
    while len(steps) < MAX_WORDS and not has_ended.all():
        logits, state = model(features, words, state)
        words = logits.argmax(dim=2).masked_fill(has_ended, END)
        has_ended |= words == END
        steps.append(words)
    rows = torch.cat(steps, dim=1).tolist()
    captions = [[" ".join(vocabulary[word] for word in row if word != END)] for row in rows]
    return float(Cider().compute_score(dict(enumerate(references)), dict(enumerate(captions)))[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, help="a folder with a Karpathy dataset.json and images/")
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--gamma", type=float, default=0.1, help="0 is ordinary cross entropy")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--features", type=Path, help="stored features, with a row for each image, to skip extraction")
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = json.loads((args.dataset / "dataset.json").read_text())["images"]
    train, val = ([row for row, image in enumerate(images) if image["split"] == name] for name in ("train", "val"))
    tokens = [[sentence["tokens"] for sentence in image["sentences"]] for image in images]

    started, paths = time.perf_counter(), [args.dataset / "images" / image["filename"] for image in images]
    features = (torch.load(args.features) if args.features else extract(paths, args.backbone, device)).to(device)
    extract_seconds = time.perf_counter() - started

    vocabulary = ["<end>", "<start>", *sorted({word for row in train for words in tokens[row] for word in words})]
    number_of = {word: number for number, word in enumerate(vocabulary)}
    pairs = [(row, words[:MAX_WORDS]) for row in train for words in tokens[row]]
    captions = [torch.tensor([START, *map(number_of.get, words), END]) for _, words in pairs]
    image_of, references = torch.tensor([row for row, _ in pairs]), [list(map(" ".join, tokens[row])) for row in val]
    model = Decoder(features.shape[1], len(vocabulary)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)

    started, curve = time.perf_counter(), []
    for _ in range(args.epochs):
        train_epoch(model, optimizer, features, image_of, captions, args.gamma)
        curve.append(greedy_cider(model, features[val], references, vocabulary))
    each = (time.perf_counter() - started) / args.epochs
    print(json.dumps({"extract_seconds": extract_seconds, "seconds_per_epoch": each, "val_cider": curve}))


if __name__ == "__main__":
    main()
