"""The base models that a sweep's trials need: fetching them, and finding out which path each can take."""

from collections.abc import Sequence
from dataclasses import replace

from rsic.errors import InputError
from rsic.pretrained.files import BaseModel, BaseModelRequest
from rsic.progress import Progress
from rsic.spec.registry import Component
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store, StoreError, key_of
from rsic.vision.backbones import Backbone

FORMAT = 1
# Raise it with any change to what the fast path accepts.
TEST_VERSION = 1


def obtain_base_models(
    configs: Sequence[TrialConfig],
    store: Store,
    progress: Progress,
    dry_run: bool = False,
    salt: str = "",
    fetches_again: bool = False,
    known: BaseModel | None = None,
) -> dict[str, BaseModel]:
    """By name. `known` is that of `init_from`. A run with a `salt` has its own record if it has fetched again."""

    def obtain(request: BaseModelRequest) -> BaseModel:
        if known:
            return known
        kept = (replace(request, salt=salt).stored(store) if salt else None) or request.stored(store)
        if kept and (dry_run or not (fetches_again and kept.commit)):
            return kept
        if dry_run:
            request.check()
            return BaseModel(request.name, None, {}, 0, store)  # nothing is stored under a placeholder's keys
        progress.stage(f"Fetching {request.name}")
        try:
            return replace(request, salt=salt if kept else "").fetch(store)
        except InputError as error:
            if not kept or isinstance(error, StoreError):
                raise
            progress.note(f"{request.name} cannot be fetched again, so the stored files are used.")
            return kept

    settings = {c.base_model: "language_model" if c.language_model else "model" for c in configs if c.base_model}
    return {name: obtain(BaseModelRequest(name, setting)) for name, setting in settings.items()}


def tested_base_models(
    configs: Sequence[TrialConfig], bases: dict[str, BaseModel], progress: Progress, dry_run: bool = False
) -> tuple[dict[str, BaseModel], dict[str, Backbone]]:
    """The base models with their paths, and the vision towers by the trials' `vision`."""
    found: dict[tuple[str, int | None, str | None], Json] = {}
    for config in configs:
        if (name := config.base_model) and (place := (name, config.image_size, config.prompt)) not in found:
            found[place] = _test(config, bases[name], progress, dry_run)
    reasons = {name: test["reason"] for (name, *_), test in found.items() if test["reason"]}
    for name, reason in reasons.items():
        progress.note(
            f"{name} takes the plain path, because {reason}. Its vision tower runs for each caption in each epoch, "
            "which is several times slower."
        )
    for (name, side, _), test in found.items():
        if side and test["own_side"] not in (side, None):
            progress.note(f"{name} sees much less at {side} pixels than at its own image_size, {test['own_side']}.")
    bases = {name: replace(base, is_fast=name not in reasons) for name, base in bases.items()}
    towers = {}
    for config in (config for config in configs if "tokens" in config.kinds):
        base, test = bases[config.model], found[config.model, config.image_size, config.prompt]
        described = {"base_model": base.as_dict()}
        towers[config.vision] = Backbone(
            Component(base.name), base.identity, test["side"], [], [], 0, None, None, described
        )
    return bases, towers


def _test(config: TrialConfig, base: BaseModel, progress: Progress, dry_run: bool) -> Json:
    """The image `side`, the model's `own_side`, and any `reason` against the fast path. It is slow, and so stored."""
    key = key_of(TEST_VERSION, base.identity, bool(config.language_model), config.image_size, config.prompt)
    file, shape = f"backbones/{key}.json", {"side": int, "own_side": int | None, "reason": str | None}
    no_image = {"side": 0, "own_side": None, "reason": None}
    if dry_run:
        return base.store.read_record(file, FORMAT, shape=shape) or no_image

    def run() -> Json:
        progress.stage(f"Testing {base.name}")
        from rsic.models.prefix import check_language_model
        from rsic.models.vision_language import why_not_fast
        from rsic.pretrained.loading import blaming, load_network
        from rsic.pretrained.prompt import prompt_of

        if config.language_model:
            with blaming(base, "cannot read a prefix. Choose another language_model"):
                check_language_model(load_network(base, reads_images=False))
            return no_image
        prompt, network = prompt_of(base, config.image_size, config.prompt), load_network(base, reads_images=True)
        advice = "Remove image_size" if config.image_size else "Choose another model"
        with blaming(base, f"cannot caption a test image of {prompt.side} pixels. {advice}"):
            return {"side": prompt.side, "own_side": prompt.own_side, "reason": why_not_fast(network, prompt)}

    return base.store.cached_record(file, FORMAT, run, shape)
