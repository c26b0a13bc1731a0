"""The CPU time and recall of the near-duplicate search, on random crops of real images with planted copies.

    OMP_NUM_THREADS=1 python -m tests.benchmarks.duplicates FOLDER_OF_IMAGES [SIZE...]

Recall is measured against the exact search, for the planted copies and as many of the other crops, which overlap by
chance. For `links`, it is the share of their near-identical pairs that end up in one group. For `closest`, it is the
share of those with a near-identical crop for which one is reported.
"""

import argparse
import io
from pathlib import Path
from time import process_time

import numpy as np
from PIL import Image

from rsic.vision.duplicates import NEAR, _near_pairs, closest, groups_of, sketch
from rsic.vision.sketch_index import orientations

COPIES, SIDES, SHIFT = 2000, (48, 160), 2
BANDS = {"0.85-0.9": (NEAR, 0.9), "0.9-0.95": (0.9, 0.95), ">0.95": (0.95, 2)}


def crops_and_copies(folder, size):
    """The sketches of `size` crops, and of a damaged copy of each of the first COPIES."""
    random, crops, copies = np.random.default_rng(0), [], []
    images = [Image.open(file).convert("L") for file in sorted(folder.iterdir())]
    for number in range(size):
        image, side = images[random.integers(len(images))], random.integers(*SIDES)
        corner = random.integers(SHIFT, np.array(image.size) - side - SHIFT)
        crops.append(sketch(image.crop((*corner, *corner + side))))
        if number < COPIES:
            corner += random.integers(-SHIFT, SHIFT + 1, 2) * (random.random() < 0.5)
            copies.append(sketch(damaged(np.asarray(image.crop((*corner, *corner + side))), random)))
    return np.stack(crops), np.stack(copies)


def damaged(pixels, random):
    pixels = np.rot90(pixels, random.integers(4))[:: random.choice([1, -1])]
    noisy = (pixels + random.normal(0, random.uniform(0, 30), pixels.shape)).clip(0, 255).astype("u1")
    Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=int(random.integers(10, 90)))
    return Image.open(file)


def exact_pairs(sketches, rows):
    """Each of `rows` with every other row that is near-identical to it, and their correlation."""
    views, found = orientations(sketches[rows]), []
    for start in range(0, len(sketches), 512):
        block = sketches[start : start + 512].reshape(-1, views[0].shape[1])
        table = np.max([view @ block.T for view in views], axis=0)
        left, right = np.nonzero(table >= NEAR)
        found.append((rows[left], start + right, table[left, right]))
    left, right, correlations = map(np.concatenate, zip(*found, strict=True))
    return left[left != right], right[left != right], correlations[left != right]


def show(work, images, seconds, is_found, correlations):
    bands = {name: is_found[(low <= correlations) & (correlations < high)] for name, (low, high) in BANDS.items()}
    recall = "  ".join(f"{name}: {found.sum():,}/{len(found):,}" for name, found in bands.items())
    print(f"{work:<24}{images:>9,} images {seconds:6.1f} s {1000 * seconds / images:6.3f} ms each  {recall}")


def measure(sketches):
    """The planted copies are the last rows."""
    size, held_out = len(sketches), len(sketches) // 2
    sample = np.arange(size - 2 * COPIES, size)
    left, right, correlations = exact_pairs(sketches, sample)

    start = process_time()
    groups = groups_of(size, _near_pairs(sketches))
    seconds, is_joined, is_planted = (
        process_time() - start,
        groups[left] == groups[right],
        left - right == size - COPIES,
    )
    show("links, planted pairs", size, seconds, is_joined[is_planted], correlations[is_planted])
    show("links, all pairs", size, seconds, is_joined, correlations)

    # At 20,000 images, two halves would be searched exactly. The first half is asked too, for the time alone.
    start = process_time()
    found = closest(sketches, sketches[:held_out])[1]
    seconds = process_time() - start
    np.maximum.at(best := np.zeros(size), left[right < held_out], correlations[right < held_out])
    show("closest, among half", size, seconds, found[sample] >= NEAR, best[sample])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("sizes", type=int, nargs="*", default=[20_000, 200_000])
    args = parser.parse_args()
    if min(args.sizes) < 4 * COPIES:
        parser.error(f"each size must be at least {4 * COPIES:,}")
    crops, copies = crops_and_copies(args.images, max(args.sizes) - COPIES)
    for size in args.sizes:
        measure(np.concatenate([crops[: size - COPIES], copies]))


if __name__ == "__main__":
    main()
