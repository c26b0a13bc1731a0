"""The demo's synthetic images and captions, and its spec. They show that a sweep works, not how good a model is."""

import io
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from rsic.data.file_names import is_hidden
from rsic.errors import InputError, describe, some
from rsic.store import StrPath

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

DEMO_IMAGES = 300


def _houses(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    for column in range(8, SIDE - 16, 30):
        for row in range(8, SIDE - 16, 30):
            x, y = column + rng.randint(-4, 4), row + rng.randint(-4, 4)
            draw.rectangle((x, y, x + 16, y + 12), fill=(170, 60, 45), outline=(60, 30, 25))


def _tanks(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    for _ in range(rng.randint(3, 6)):
        x, y = rng.randint(0, SIDE - 28), rng.randint(0, SIDE - 28)
        draw.ellipse((x, y, x + 26, y + 26), fill=(240, 240, 240), outline=(40, 40, 40), width=2)


def _river(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    bends = [(x, rng.randint(35, SIDE - 35)) for x in range(-16, SIDE + 32, 32)]
    draw.line(bends, fill=(40, 80, 160), width=18, joint="curve")


def _road(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    ends = [(rng.randint(20, SIDE - 20), y) for y in (-8, SIDE + 8)]
    draw.line(ends, fill=(45, 45, 50), width=20)
    draw.line(ends, fill=(250, 250, 250), width=2)


_THINGS: dict[str, Callable[[ImageDraw.ImageDraw, random.Random], None]] = {
    "many red houses": _houses,
    "some white storage tanks": _tanks,
    "a winding river": _river,
    "a straight road": _road,
}


def drawn_files(images: int, seed: int = 0) -> Iterator[tuple[str, bytes]]:
    """The name and the contents of each file, with the caption file last."""
    rng = random.Random(seed)
    entries = []
    for number in range(images):
        ground, things = rng.choice(list(_GROUNDS)), rng.choice(list(_THINGS))
        image = Image.new("RGB", (SIDE, SIDE), _GROUNDS[ground])
        _THINGS[things](ImageDraw.Draw(image), rng)
        grain = Image.frombytes("L", image.size, rng.randbytes(SIDE * SIDE)).convert("RGB")
        Image.blend(image, grain, 0.1).save(file := io.BytesIO(), "PNG")
        yield f"images/{number}.png", file.getvalue()
        texts = [sentence.format(things=things, ground=ground) for sentence in _SENTENCES]
        sentences = [{"raw": text, "tokens": text.split()} for text in texts]
        split = _SPLITS[number % len(_SPLITS)]
        entries.append({"imgid": number, "filename": f"{number}.png", "split": split, "sentences": sentences})
    yield "dataset.json", json.dumps({"dataset": "synthetic", "images": entries}).encode()


def demo_spec(folder: StrPath) -> dict[str, Any]:
    """Write the demo's dataset to `folder`, and return the spec of the demo's sweep."""
    try:
        _write_demo(Path(folder))
    except OSError as error:
        raise InputError(f"cannot write the demo to {folder} ({describe(error)}). Use a writable folder.") from error
    return {
        "name": "demo-synthetic",
        "dataset": str(folder),
        "backbone": "resnet18",
        "loss": ["pce", "tce"],
        "gamma": [0.1, 0.2, 0.4],
        "embedding_size": 128,
        "hidden_size": 128,
        "learning_rate": 2e-3,
        "epochs": 20,
        "early_stopping": "none",  # four short trials are cheap, and a stopped one has no score to show
        "keep_training_data": True,
    }


def _write_demo(folder: Path) -> None:
    """Write the files that are absent or truncated. Nothing is written if the folder holds any file of the user's."""
    drawn = dict(drawn_files(DEMO_IMAGES))
    paths = [path for within in (folder, folder / "images") if within.is_dir() for path in sorted(within.iterdir())]
    existing = {
        path.relative_to(folder).as_posix(): path for path in paths if path.name != "images" or not path.is_dir()
    }
    complete = {name for name, path in existing.items() if name in drawn and _is_same(path, drawn[name])}
    foreign = [
        name
        for name, path in existing.items()
        if not (name in complete or is_hidden(name) or (name in drawn and _is_truncated(path, drawn[name])))
    ]
    if foreign:
        raise InputError(
            f"{folder} holds files that the demo did not write, or that were changed since: {some(foreign, 5)}. "
            "rsic changed nothing. Move that folder, or run the demo in another working directory."
        )
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, data in drawn.items():
        if name not in complete:
            (folder / name).write_bytes(data)


def _is_same(path: Path, data: bytes) -> bool:
    """Another version of Pillow may compress the same pixels to other bytes."""
    if not path.is_file():
        return False
    if path.read_bytes() == data:
        return True
    try:
        with Image.open(path, formats=["PNG"]) as found, Image.open(io.BytesIO(data)) as drawn:
            return (found.mode, found.size) == (drawn.mode, drawn.size) and found.tobytes() == drawn.tobytes()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def _is_truncated(path: Path, data: bytes) -> bool:
    """An interrupted demo leaves such a file, and completing it loses nothing."""
    return path.is_file() and not path.is_symlink() and data.startswith(path.read_bytes())
