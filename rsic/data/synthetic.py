"""Synthetic overhead scenes with captions, drawn from a seed. They show that a sweep works, not how good a model is."""

import io
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 128

_GROUNDS = {"green grass": (70, 125, 60), "yellow sand": (205, 180, 120), "gray concrete": (135, 135, 140)}
_SENTENCES = (
    "{things} on {ground}",
    "an overhead view of {things} on {ground}",
    "this area of {ground} has {things}",
    "{things} on {ground} seen from above",
    "an overhead view of {things}",
)
_SPLITS = ("train",) * 8 + ("val", "test")


def _houses(draw: ImageDraw.ImageDraw, chance: random.Random) -> None:
    for column in range(8, SIDE - 16, 30):
        for row in range(8, SIDE - 16, 30):
            x, y = column + chance.randint(-4, 4), row + chance.randint(-4, 4)
            draw.rectangle((x, y, x + 16, y + 12), fill=(170, 60, 45), outline=(60, 30, 25))


def _tanks(draw: ImageDraw.ImageDraw, chance: random.Random) -> None:
    for _ in range(chance.randint(3, 6)):
        x, y = chance.randint(0, SIDE - 28), chance.randint(0, SIDE - 28)
        draw.ellipse((x, y, x + 26, y + 26), fill=(240, 240, 240), outline=(40, 40, 40), width=2)


def _river(draw: ImageDraw.ImageDraw, chance: random.Random) -> None:
    bends = [(x, chance.randint(35, SIDE - 35)) for x in range(-16, SIDE + 32, 32)]
    draw.line(bends, fill=(40, 80, 160), width=18, joint="curve")


def _road(draw: ImageDraw.ImageDraw, chance: random.Random) -> None:
    ends = [(chance.randint(20, SIDE - 20), y) for y in (-8, SIDE + 8)]
    draw.line(ends, fill=(45, 45, 50), width=20)
    draw.line(ends, fill=(250, 250, 250), width=2)


_THINGS: dict[str, Callable[[ImageDraw.ImageDraw, random.Random], None]] = {
    "many red houses": _houses,
    "some white storage tanks": _tanks,
    "a winding river": _river,
    "a straight road": _road,
}


def draw_dataset(folder: Path, images: int, seed: int = 0) -> None:
    """Write `dataset.json` and `images/` in the Karpathy layout, split 80/10/10."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, data in drawn_files(images, seed):
        (folder / name).write_bytes(data)


def drawn_files(images: int, seed: int = 0) -> Iterator[tuple[str, bytes]]:
    """The name and the contents of each file, with the caption file last."""
    chance = random.Random(seed)
    entries = []
    for number in range(images):
        ground, things = chance.choice(list(_GROUNDS)), chance.choice(list(_THINGS))
        image = Image.new("RGB", (SIDE, SIDE), _GROUNDS[ground])
        _THINGS[things](ImageDraw.Draw(image), chance)
        grain = Image.frombytes("L", image.size, chance.randbytes(SIDE * SIDE)).convert("RGB")
        Image.blend(image, grain, 0.1).save(file := io.BytesIO(), "PNG")
        yield f"images/{number}.png", file.getvalue()
        texts = [sentence.format(things=things, ground=ground) for sentence in _SENTENCES]
        sentences = [{"raw": text, "tokens": text.split()} for text in texts]
        split = _SPLITS[number % len(_SPLITS)]
        entries.append({"imgid": number, "filename": f"{number}.png", "split": split, "sentences": sentences})
    yield "dataset.json", json.dumps({"dataset": "synthetic", "images": entries}).encode()
