"""From a spec to its keyed features and trials. Every check of the user's input happens here, before costly work."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from rsic.components import Component
from rsic.data.dataset import SPLITS, Dataset
from rsic.data.loading import load_dataset
from rsic.data.tokeniser import Tokeniser
from rsic.errors import count
from rsic.spec import Spec, TrialConfig
from rsic.store import Store, key_of
from rsic.sweep.audits import stored_audit
from rsic.sweep.captioning import Captioning
from rsic.sweep.held_out import HeldOut
from rsic.sweep.progress import Progress
from rsic.sweep.run_folder import RunFolder
from rsic.training.record import TrialRecord
from rsic.training.split import Split
from rsic.training.task import Task
from rsic.vision.backbones import Backbone, BackboneRequest
from rsic.vision.features import Features, ImageRows, rows_by_id
from rsic.vision.images import checked_digests

# Raise it with any change to what training computes: stored trials are then trained again.
TRAINING_VERSION = 1


@dataclass(frozen=True)
class Plan:
    spec: Spec
    store: Store
    salt: str
    images: ImageRows
    splits: dict[str, Split]
    tokeniser: Tokeniser
    features: dict[str, Features]
    """By the backbone's name."""
    tasks: list[Task]
    audit: dict[str, Any]
    """Empty in a dry run."""

    @property
    def fingerprint(self) -> str:
        """Differs between two plans whose results may differ."""
        stopping = self.spec.early_stopping, self.spec.grace_epochs
        scoring = {key: getattr(self.spec, key) for key in ("text", "beam_width", "length_penalty", "test")}
        changed = [(key, value) for key, value in scoring.items() if value != Spec.model_fields[key].default]
        return key_of([task.key for task in self.tasks], self.splits["test"].key, stopping, *changed)

    @property
    def held_out(self) -> HeldOut:
        splits = {name: self.splits[name] for name in (("val", "test") if self.spec.test else ("val",))}
        keys = {name: features.key for name, features in self.features.items()}
        return HeldOut(self.store, splits, self.tokeniser, keys, self.splits["train"], keys)

    @property
    def inputs(self) -> dict[str, Any]:
        """What scoring the run's models again needs, besides its trials."""
        backbones = {
            name: {"code": f.backbone.component.identity, "features": f.key, "backbone": f.backbone.as_dict()}
            for name, f in self.features.items()
        }
        models = {task.config.model: {"code": task.model.identity} for task in self.tasks}
        return {"train": self.splits["train"].key, "models": models, "backbones": backbones}

    def captioning(self, task: Task, record: TrialRecord) -> Captioning:
        return Captioning(self.store, task, record, self.spec.decoding(task.config.max_words), self.held_out.rows)

    def missing_features(self) -> list[Features]:
        return [features for features in self.features.values() if not features.is_stored()]


def make_plan(spec: Spec, store: Store, progress: Progress, fresh: bool = False, dry_run: bool = False) -> Plan:
    """With `dry_run`, nothing is downloaded or written."""
    for note in spec.unused():
        progress.note(note)
    components = {name: Component.named(name) for name in [*spec.model, *spec.loss]}
    dataset = load_dataset(spec.dataset, spec.text)
    if not dry_run:
        store.check_writable()
    # A run keeps its salt, so that the same command without --fresh resumes a fresh run.
    salt = uuid.uuid4().hex if fresh else (RunFolder(store, spec.name).read_results() or {}).get("salt", "")
    requests = [BackboneRequest.named(name, spec.weights.get(name, "pretrained"), salt) for name in spec.backbone]

    names = [image.file for image in dataset.images]
    digests = checked_digests(dataset.files, names)
    images = ImageRows.of(dataset.files, names, digests)
    row_of = rows_by_id(dataset.images, digests, among=images.digests)
    splits = {name: Split.of(dataset.split(name), row_of) for name in SPLITS}
    _note_cut_captions(dataset, spec, progress)

    backbones = _backbones(requests, store, progress, dry_run)
    features = {backbone.component.name: Features.of(store, backbone, images.digests, salt) for backbone in backbones}
    captions_key = key_of([(splits[name].rows, splits[name].captions) for name in ("train", "val")])
    tasks: dict[str, Task] = {}
    configs = _resolve_precision(spec.trials())
    for config in configs:
        model, loss, features_key = components[config.model], components[config.loss], features[config.backbone].key
        key = key_of(TRAINING_VERSION, _what_matters(config, model, loss), features_key, captions_key, salt)
        tasks.setdefault(key, Task(key, config, model, loss, features_key))
    if repeats := len(configs) - len(tasks):
        progress.note(f"{count(repeats, 'trial')} would repeat another (as tce with gamma 0 repeats pce): run once.")

    plan = Plan(spec, store, salt, images, splits, Tokeniser.of(dataset), features, [*tasks.values()], audit={})
    _rehearse_user_code(plan)
    return plan if dry_run else replace(plan, audit=stored_audit(store, dataset, digests, progress))


def _what_matters(config: TrialConfig, model: Component, loss: Component) -> dict[str, object]:
    """The settings as they enter a key: code by its bytes, the backbone through its features, `tce` at 0 as `pce`."""
    settings = config.as_dict() | {"model": model.identity, "loss": loss.identity, "backbone": None}
    if config.is_control:
        settings |= {"loss": "pce", "gamma": None}
    return {name: value for name, value in settings.items() if value not in (None, {})}


def _note_cut_captions(dataset: Dataset, spec: Spec, progress: Progress) -> None:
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
