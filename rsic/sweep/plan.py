"""From a spec to its keyed features and trials. Every check of the user's input happens here, before costly work."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from rsic.components import Component
from rsic.data.dataset import SPLITS, Dataset
from rsic.data.karpathy import load_dataset
from rsic.errors import count
from rsic.spec import Spec, TrialConfig
from rsic.store import Store, key_of
from rsic.sweep.progress import Progress
from rsic.sweep.run_folder import RunFolder
from rsic.training.task import Split, Task
from rsic.vision.backbones import Backbone, BackboneRequest
from rsic.vision.features import Features
from rsic.vision.images import checked_digests

# Raise it with any change to what training computes: stored trials are then trained again.
TRAINING_VERSION = 1


@dataclass(frozen=True)
class Plan:
    spec: Spec
    store: Store
    salt: str
    files: Store
    image_files: list[str]
    """For each row of the features, its image in `files`."""
    digests: list[str]
    splits: dict[str, Split]
    features: dict[str, Features]
    """By the backbone's name."""
    tasks: list[Task]
    test_key: str

    @property
    def fingerprint(self) -> str:
        """Differs between two plans whose results may differ."""
        stopping = self.spec.early_stopping, self.spec.grace_epochs
        return key_of([task.key for task in self.tasks], self.test_key, stopping)

    def missing_features(self) -> list[Features]:
        return [features for features in self.features.values() if not features.is_stored()]


def make_plan(spec: Spec, store: Store, progress: Progress, fresh: bool = False, dry_run: bool = False) -> Plan:
    """With `dry_run`, nothing is downloaded or written."""
    for note in spec.unused():
        progress.note(note)
    components = {name: Component.named(name) for name in [*spec.model, *spec.loss]}
    dataset = load_dataset(spec.dataset)
    if not dry_run:
        store.check_writable()
    # A run keeps its salt, so that the same command without --fresh resumes a fresh run.
    salt = uuid.uuid4().hex if fresh else (RunFolder(store, spec.name).read_results() or {}).get("salt", "")
    requests = [BackboneRequest.named(name, spec.weights.get(name, "pretrained"), salt) for name in spec.backbone]

    digest_of = checked_digests(dataset.files, [image.file for image in dataset.images])
    file_of = {digest: image.file for digest, image in zip(digest_of, dataset.images, strict=True)}
    digests = sorted(file_of)
    row_of_digest = {digest: row for row, digest in enumerate(digests)}
    row_of = {image.id: row_of_digest[digest] for image, digest in zip(dataset.images, digest_of, strict=True)}
    splits = {name: _split(dataset, name, row_of) for name in SPLITS}
    _note_captions(dataset, spec, progress)

    backbones = _backbones(requests, store, progress, dry_run)
    features = {backbone.component.name: Features.of(store, backbone, digests, salt) for backbone in backbones}
    captions_key = key_of([(splits[name].rows, splits[name].captions) for name in ("train", "val")])
    tasks: dict[str, Task] = {}
    configs = _resolve_precision(spec.trials())
    for config in configs:
        model, loss, features_key = components[config.model], components[config.loss], features[config.backbone].key
        key = key_of(TRAINING_VERSION, _what_matters(config, model, loss), features_key, captions_key, salt)
        tasks.setdefault(key, Task(key, config, model, loss, features_key))
    if repeats := len(configs) - len(tasks):
        progress.note(f"{count(repeats, 'trial')} would repeat another (as tce with gamma 0 repeats pce): run once.")

    image_files = [file_of[digest] for digest in digests]
    test_key = key_of(vars(splits["test"]))
    plan = Plan(spec, store, salt, dataset.files, image_files, digests, splits, features, [*tasks.values()], test_key)
    _rehearse_user_code(plan)
    return plan


def _what_matters(config: TrialConfig, model: Component, loss: Component) -> dict[str, object]:
    """The settings as they enter a key: code by its bytes, the backbone through its features, `tce` at 0 as `pce`."""
    settings = config.as_dict() | {"model": model.identity, "loss": loss.identity, "backbone": None}
    if config.is_control:
        settings |= {"loss": "pce", "gamma": None}
    return {name: value for name, value in settings.items() if value not in (None, {})}


def _split(dataset: Dataset, name: str, row_of: dict[int | str, int]) -> Split:
    images = dataset.split(name)
    ids = [image.id for image in images]
    return Split(ids, [image.captions for image in images], [row_of[identity] for identity in ids])


def _note_captions(dataset: Dataset, spec: Spec, progress: Progress) -> None:
    if dataset.wordless_captions:
        progress.note(f"left out {count(dataset.wordless_captions, 'caption')} with no words.")
    limit = min(spec.max_words)
    if cut := sum(len(words) > limit for image in dataset.split("train") for words in image.captions):
        progress.note(f"cut {count(cut, 'training caption')} to {limit} words; max_words sets the limit.")


def _backbones(requests: list[BackboneRequest], store: Store, progress: Progress, dry_run: bool) -> list[Backbone]:
    stored = [request.stored(store) for request in requests]
    if not all(stored):
        from rsic.vision.networks import check_name  # importing timm takes seconds that a rerun is spared

        for request in requests:
            check_name(request.component)

    def obtain(request: BackboneRequest) -> Backbone:
        if dry_run and request.weights == "pretrained":  # a stand-in, under whose keys nothing is ever stored
            return Backbone(request.component, "not fetched", side=224, mean=[], std=[], feature_size=512)
        if dry_run:
            return request.build()[0]
        progress.stage(f"Loading {request.component.name} with weights: {request.weights}")
        return request.fetch(store)

    return [backbone or obtain(request) for request, backbone in zip(requests, stored, strict=True)]


def _resolve_precision(configs: Iterable[TrialConfig]) -> list[TrialConfig]:
    def resolved(config: TrialConfig) -> TrialConfig:
        from rsic.hardware import has_bf16

        return replace(config, precision="bf16" if has_bf16() else "fp32")

    return [resolved(config) if config.precision == "auto" else config for config in configs]


def _rehearse_user_code(plan: Plan) -> None:
    # Backbones and seeds multiply a sweep without asking anything new of the code.
    distinct = {
        repr((task.model, task.loss, task.config.model_args, task.config.loss_args)): task
        for task in plan.tasks
        if task.model.source is not None or task.loss.source is not None
    }
    vocabulary = cache(plan.splits["train"].vocabulary)
    for task in distinct.values():
        from rsic.training.rehearsal import rehearse

        rehearse(
            task, plan.features[task.config.backbone].backbone.feature_size, vocabulary(task.config.min_word_count)
        )
