"""Scoring a trial's best epoch on the validation and test splits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rsic.store import Store, key_of
from rsic.training.record import TrialRecord
from rsic.training.task import Split, Task
from rsic.vision.features import open_features

if TYPE_CHECKING:
    import torch

FORMAT = 1


def stored_evaluation(store: Store, record: TrialRecord, test_key: str) -> dict[str, Any] | None:
    return store.read_record(_file(record, test_key), FORMAT)


def evaluate(
    store: Store, task: Task, record: TrialRecord, splits: Mapping[str, Split], test_key: str, device: "torch.device"
) -> dict[str, Any]:
    """Caption both splits with the stored best weights. Store and give `val`, `test` and the test's `predictions`."""
    import safetensors.torch
    import torch

    from rsic.decoding.greedy import greedy_captions
    from rsic.metrics.scores import score_captions
    from rsic.training.loop import build_model

    features = open_features(store, task.features_key)
    vocabulary = splits["train"].vocabulary(task.config.min_word_count)
    model = build_model(task.model, task.config, features.shape[1], len(vocabulary)).to(device)
    model.load_state_dict(safetensors.torch.load(store.read(record.best_file)))
    evaluation: dict[str, Any] = {"format": FORMAT}
    for name in ("val", "test"):
        rows = torch.as_tensor(features[splits[name].rows], device=device)
        captions = greedy_captions(model, rows, vocabulary, task.config.max_words)
        evaluation[name] = score_captions(captions, splits[name].captions)
    evaluation["predictions"] = [
        {"image_id": identity, "caption": " ".join(words)}
        for identity, words in zip(splits["test"].image_ids, captions, strict=True)
    ]
    store.write_json(_file(record, test_key), evaluation)
    return evaluation


def _file(record: TrialRecord, test_key: str) -> str:
    return record.file(f"evaluation-{key_of(FORMAT, record.best_epoch, test_key, 'greedy')}.json")
