"""From a spec to its keyed features and trials. Every check of the user's input happens here, before costly work."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rsic.data.dataset import SPLITS, CaptionedImage, Dataset
from rsic.data.layout import is_caption_file
from rsic.data.loading import check_held_out, load_dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.data.splits import Split, roles_note, with_roles, with_splits
from rsic.errors import InputError, Note, count, suggestion
from rsic.evaluation.audit import UNSEEN_OVERLAP, broken_images, stored_audit
from rsic.evaluation.baselines import HeldOut
from rsic.evaluation.results_file import checked_results
from rsic.jobs import Job
from rsic.progress import Progress
from rsic.retrieval.consensus import with_fold_groups
from rsic.retrieval.lookup import Lookup
from rsic.retrieval.search import need_faiss
from rsic.spec.ranges import Point
from rsic.spec.registry import Component
from rsic.spec.schema import Spec
from rsic.spec.settings import TrialConfig, what_is_set
from rsic.store import Bucket, Json, Store, key_of
from rsic.store.base import with_checksum
from rsic.store.runs import DATASETS, RunFolder
from rsic.sweep.feature_plan import obtain_backbones, plan_features, request_backbones
from rsic.sweep.splits import default_length, splits_for, trials_at_length
from rsic.training.fine_tuning import FineTuning
from rsic.training.jobs import TrainingData
from rsic.training.records import Task
from rsic.vision.bad_images import Skipped, usable_images
from rsic.vision.extraction import FeatureSet, extractions
from rsic.vision.features import MOST_REGIONS, ImageRows
from rsic.vision.groups import Grouping, fingerprints_file, notes_on_groups, with_groups
from rsic.vision.image_files import ImageFiles
from rsic.vision.rendering import PREPROCESSING, Rendering

# Raise it with any change to what training computes: stored trials are then trained again.
TRAINING_VERSION = 2


@dataclass(frozen=True)
class Plan:
    spec: Spec
    store: Store
    salt: str
    images: ImageRows
    splits: dict[str, Split]
    tokenizer: ScoringTokenizer
    features: dict[str, FeatureSet]
    fine_tunings: dict[str, FineTuning]
    """Both by the trials' `vision`: the backbone's name, with its fine-tuning if any."""
    components: dict[str, Component]
    """The models and losses, by name."""
    captions_key: str
    made_splits: dict[str, Any] | None
    """The contents of `splits.json`, if the run made random splits."""
    training_files: list[str]
    auto_precision: str
    usual_words: int
    """What `max_words` is unless the spec sets it."""
    cut_captions: Json | None
    """How many training captions a `max_words` that the user gave truncates."""
    skipped: Skipped
    audit: dict[str, Any] = field(default_factory=dict)
    """Empty in a dry run."""

    @cached_property
    def tasks(self) -> list[Task]:
        """In a search, these are the two ends of each range. They show what the trials will need, and are not run."""
        return self._tasks_of(self.spec)

    @property
    def fingerprint(self) -> str:
        """Differs between two plans whose results may differ."""
        stopping = self.spec.early_stopping, self.spec.grace_epochs
        changed = self.spec.scoring_changes() + [(name, each.kind) for name, each in self.spec.ranges.items()]
        return key_of([task.key for task in self.tasks], self.splits["test"].key, stopping, *changed)

    @property
    def ends(self) -> tuple[Point, Point]:
        ranges = self.spec.ranges.items()
        return {name: each.low for name, each in ranges}, {name: each.high for name, each in ranges}

    def tasks_at(self, point: Point) -> list[Task]:
        return self._tasks_of(self.spec.at(point))

    def _tasks_of(self, spec: Spec) -> list[Task]:
        """Of several configurations with one key, only the first is kept."""
        tasks: dict[str, Task] = {}
        for task in map(self._task_of, _trials_of(spec, self.auto_precision, self.usual_words)):
            tasks.setdefault(task.key, task)
        return list(tasks.values())

    def _task_of(self, config: TrialConfig) -> Task:
        model, loss, train = self.components[config.model], self.components.get(config.loss or ""), self.splits["train"]
        keys = {role: self.features[config.vision].kinds[kind].key for role, kind in config.kinds.items()}
        pooled, *others = keys.values()
        folds = [train.groups] if config.folds and train.groups else []
        settings = _what_matters(config, model, loss)
        key = key_of(TRAINING_VERSION, settings, pooled, self.captions_key, self.salt, *others, *folds)
        first_stage = self._task_of(config.first_stage).key if config.first_stage else None
        return Task(key, config, model, loss, keys, train.key, first_stage)

    def on_other_machines(self, has_gpus: bool) -> "Plan":
        """For trials that do not run on this machine, whose hardware therefore says nothing about `precision: auto`."""
        return replace(self, auto_precision="bf16" if has_gpus else "fp32") if "auto" in self.spec.precision else self

    @property
    def held_out(self) -> HeldOut:
        splits = {name: self.splits[name] for name in (("val", "test") if self.spec.test else ("val",))}
        keys = {name: features.keys["pooled"] for name, features in self.features.items()}
        return HeldOut(self.store, splits, self.tokenizer, keys, self.splits["train"], keys, self.skipped.by_split)

    @property
    def inputs(self) -> dict[str, Any]:
        """What scoring the run's models again needs, besides its trials."""
        backbones = {
            name: {"name": f.backbone.component.name, "code": f.backbone.component.identity}
            | {"features": f.keys["pooled"], "kinds": f.keys, "backbone": f.backbone.as_dict()}
            for name, f in self.features.items()
        }
        inputs = {
            "train": self.splits["train"].key,
            "models": {task.config.model: {"code": task.model.identity} for task in self.tasks},
            "backbones": backbones,
            "preprocessing": PREPROCESSING,
            "rendering": self.images.rendering.as_dict(),
            "pictures": fingerprints_file(self.images.digests, self.images.rendering),
        }
        return with_checksum(inputs)

    @cached_property
    def training_data(self) -> TrainingData:
        return TrainingData(self.store, self.splits, self.held_out.rows, self.spec.decoding(self.usual_words))

    def feature_jobs(self) -> list[Job]:
        """Each job depends only on those before it."""
        return [*self.fine_tunings.values(), *extractions(self.features.values())]

    def lookups(self) -> list[Lookup]:
        """One for each index that the trials retrieve from. They depend on the features."""
        found = (task.lookup(self.store) for task in self.tasks if task.config.search)
        return list({lookup.folder: lookup for lookup in found}.values())

    def lacks_features(self) -> bool:
        return any(job.missing() for job in self.feature_jobs())


def make_plan(
    spec: Spec,
    store: Store,
    progress: Progress,
    fresh: bool = False,
    dry_run: bool = False,
    fetches_again: bool = False,
) -> Plan:
    """With `dry_run`, nothing is downloaded or written. With `fetches_again`, a fresh run gets its own weights."""
    for note in spec.unused():
        progress.note(note)
    spec = with_uploaded_data(spec, store, progress.note)
    configs, auto_precision = spec.trials(), _precision_here(spec)
    if any(config.search for config in configs):
        need_faiss()
    names = dict.fromkeys(name for config in configs for name in (config.model, config.loss) if name)
    components = {name: Component.named(name) for name in names}
    dataset = with_roles(load_dataset(spec.dataset, spec.text, spec.columns, spec.images, spec.split_by), spec)
    for note in filter(None, [*dataset.notes, roles_note(spec.validate_on, spec.test_on)]):
        progress.note(note)
    if not dry_run:
        store.check_writable()
    # A run keeps its salt, so that the same command without --fresh resumes a fresh run.
    earlier = {} if fresh else checked_results(RunFolder(store, spec.name)) or {}
    salt = uuid.uuid4().hex if fresh else earlier.get("salt", "")
    requests = request_backbones(spec, configs)

    def check(images: Sequence[CaptionedImage]) -> Grouping:
        rendering = Rendering.of(spec.bands, spec.stretch)
        return Grouping(store, ImageFiles.check(spec, dataset, images, store, rendering, dry_run), images, dry_run)

    grouping, skipped = usable_images(dataset, dataset.images, check, spec.skip_bad_images, progress.note)
    files, dataset = grouping.files, replace(dataset, images=tuple(grouping.images))
    check_held_out(dataset, skipped.by_split)
    made_splits = splits_for(dataset, grouping, spec, earlier, progress)
    dataset = with_splits(dataset, made_splits)
    splits = {name: Split.of(dataset.split(name), grouping.row_of) for name in SPLITS}
    if spec.folds:
        splits["train"] = with_fold_groups(splits["train"], grouping.groups(dataset.split("train")), max(spec.folds))
    usual_words, cut = _length_limit(spec, splits["train"], progress)
    configs = _trials_of(spec, auto_precision, usual_words)
    files = files.stretched_for(splits["train"].rows, store, dry_run)
    _note_rendering(spec, files.rows.rendering, progress)

    backbones = obtain_backbones(spec, requests, store, progress, dry_run, salt, fetches_again)
    features, fine_tunings = plan_features(store, configs, backbones, files, splits["train"], salt)
    captions_key = key_of([(splits[name].rows, splits[name].captions) for name in ("train", "val")])
    plan = Plan(
        spec,
        store,
        salt,
        files.rows,
        splits,
        ScoringTokenizer.of(dataset),
        features,
        fine_tunings,
        components,
        captions_key,
        made_splits,
        [image.file for image in dataset.split("train")],
        auto_precision,
        usual_words,
        cut,
        skipped,
    )
    if (repeats := len(configs) - len(plan.tasks)) and not spec.ranges:
        progress.note(f"{count(repeats, 'trial')} would repeat another (as tce with gamma 0 repeats pce): run once.")
    _check_budget(plan)
    _check_user_code(plan)
    return plan if dry_run else _audited(plan, dataset, grouping, progress)


def _length_limit(spec: Spec, train: Split, progress: Progress) -> tuple[int, Json | None]:
    """The default `max_words`, and how many training captions the spec's own limit truncates."""
    usual, lengths = default_length(train), [len(words) for image in train.captions for words in image]
    limit = min(spec.max_words, default=usual)
    if cut := sum(length > limit for length in lengths):
        progress.note(f"cut {cut:,} of {len(lengths):,} training captions to {limit} words; max_words sets the limit.")
    return usual, {"max_words": limit, "training": cut, "of": len(lengths)} if cut and spec.max_words else None


def _note_rendering(spec: Spec, rendering: Rendering, progress: Progress) -> None:
    if rendering.has_rgb and rendering.spares_rgb:
        progress.note("bands applies to the multispectral files. The RGB files beside them keep their colours.")
    for kind, (low, high) in () if spec.stretch else rendering.stretches.items():
        progress.note(f"{kind} images are stretched from {low:g} (black) to {high:g} (white); stretch changes this.")


def _audited(plan: Plan, dataset: Dataset, grouping: Grouping, progress: Progress) -> Plan:
    """Add the audit, and the groups of held-out images that confidence intervals resample."""
    audit = stored_audit(dataset, grouping, progress) | broken_images(plan.skipped.problems)
    if plan.made_splits and audit["overlap_unchecked"]:
        progress.note(UNSEEN_OVERLAP)
        audit = audit | {"findings": [*audit["findings"], UNSEEN_OVERLAP]}
    grouped = {name: with_groups(plan.splits[name], grouping.groups(dataset.split(name))) for name in ("val", "test")}
    for note in notes_on_groups(grouped):
        progress.note(note)
    return replace(plan, audit=audit, splits=plan.splits | grouped)


def _what_matters(config: TrialConfig, model: Component, loss: Component | None) -> dict[str, object]:
    """The settings as they enter a key: code by its bytes, the backbone through its features, `tce` at 0 as `pce`."""
    settings = what_is_set(config) | {"model": model.identity, "loss": loss and loss.identity, "backbone": None}
    if config.is_control:
        settings |= {"loss": "pce", "gamma": None}
    return {name: value for name, value in settings.items() if value is not None}


def _check_budget(plan: Plan) -> None:
    most = plan.spec.budget.trials if plan.spec.budget else None
    if most and most < (size := len(plan.tasks_at(plan.ends[1]))):
        raise InputError(
            f"budget.trials is {most}, and the spec's lists make {size} trials for each sampled point. Raise it."
        )


def _trials_of(spec: Spec, auto_precision: str, usual_words: int) -> list[TrialConfig]:
    configs = trials_at_length(spec, usual_words)
    return [replace(each, precision=auto_precision) if each.precision == "auto" else each for each in configs]


def _precision_here(spec: Spec) -> str:
    """What `auto` means for trials on this machine."""
    if "auto" not in spec.precision:
        return "fp32"
    from rsic.device import choose_device, has_bf16

    device = choose_device("cpu" if spec.gpus_per_trial == 0 else "auto")
    is_for_another_machine = spec.gpus_per_trial and device.type == "cpu"
    return "bf16" if is_for_another_machine or has_bf16(device) else "fp32"


def _check_user_code(plan: Plan) -> None:
    # Trials that differ only in their backbone or seed need one check.
    distinct = {
        repr((task.model, task.loss, task.config.model_args, task.config.loss_args, task.config.features)): task
        for task in plan.tasks
        if task.model.source is not None or (task.loss and task.loss.source is not None)
    }
    for task in distinct.values():
        from rsic.training.decoder import check_user_code

        config = task.config
        cells = MOST_REGIONS if config.features == "regions" else (config.grid_size or 7) ** 2
        check_user_code(task, plan.splits["train"], plan.features[config.vision].backbone.feature_size, cells)


def with_uploaded_data(spec: Spec, store: Store, note: Note) -> Spec:
    """A relative path that does not exist is looked up among the store's uploads, by its folder's name."""
    found = {}
    for key, given in (("dataset", spec.dataset), ("images", spec.images), ("bottom_up", spec.bottom_up)):
        if not given or "://" in given or (path := Path(given).expanduser()).is_absolute() or path.exists():
            continue
        folder, file = (path.parent.name, path.name) if is_caption_file(path.name) else (path.name, "")
        if folder in (uploads := store.folders(DATASETS)):
            found[key] = store.address(f"{DATASETS}/{folder}/{file}".rstrip("/"))
            note(f"{given} is not in the working directory, so its upload is read: {found[key]}")
        elif isinstance(store, Bucket) or uploads:
            raise InputError(
                f"{key}: {given} is not in the working directory, nor among the uploads in {store.address(DATASETS)}. "
                f"Run `rsic upload FOLDER` with this store where the data are, or pass --set {key}=DATASETS."
                + suggestion(folder, uploads)
            )
    return spec.model_copy(update=found)
