"""The captions of the baselines that learn nothing. They are chosen once, and stored."""

from typing import Any

from rsic.metrics.baselines import best_constant, most_typical, nearest_rows
from rsic.metrics.cider import Cider
from rsic.store import key_of
from rsic.sweep.held_out import HeldOut
from rsic.vision.features import open_features

FORMAT = 1


def baseline_captions(held_out: HeldOut) -> list[dict[str, Any]]:
    """For each baseline: its `name`, what it rests on, and its `captions` of each split."""
    store, train = held_out.store, held_out.train
    val = held_out.splits["val"].captions if "val" in held_out.splits else []
    key = key_of(FORMAT, train.key, val, held_out.rows, held_out.features, held_out.train_features)
    if record := store.read_record(file := f"baselines/{key}.json", FORMAT):
        return record["baselines"]

    # Never on the test split. Without a validation split to choose on, the training references serve.
    constant = " ".join(best_constant(train.captions, val if len(val) > 1 else train.captions))
    captions = {split: [constant] * len(rows) for split, rows in held_out.rows.items()}
    baselines = [{"name": "constant", "caption": constant, "captions": captions}]
    cider = Cider(train.captions)
    for backbone, features_key in held_out.features.items():
        features, train_features = (
            open_features(store, key) for key in (features_key, held_out.train_features[backbone])
        )
        nearest = {
            split: nearest_rows(features[rows], train_features, train.rows) for split, rows in held_out.rows.items()
        }
        captions = {split: list(map(" ".join, most_typical(cider, images))) for split, images in nearest.items()}
        baselines.append({"name": "nearest", "backbone": backbone, "captions": captions})
    store.write_json(file, {"format": FORMAT, "baselines": baselines})
    return baselines
