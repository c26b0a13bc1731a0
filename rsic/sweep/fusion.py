"""Which trials are fused into one group, and how large the groups are."""

import math
from collections.abc import Hashable

from rsic.jobs import Slots
from rsic.spec.declaration import Trait, having
from rsic.spec.registry import recipe_of
from rsic.spec.schema import Spec
from rsic.spec.settings import TRIAL_SETTINGS, TrialConfig
from rsic.training.records import Task

MOST_ON_A_GPU = 32
# On a CPU, fusion saves only each operation's overhead, which is a small part of a larger model's time.
MOST_ON_A_CPU, WIDEST_ON_A_CPU = 8, 128

_PER_MEMBER = having(Trait.PER_MEMBER, TRIAL_SETTINGS)


def fusion_key(task: Task) -> Hashable:
    """Equal for the trials of a sweep that have one shape and see the same batches."""
    if not recipe_of(task.config.model).fuses or task.first_stage:
        return task.key
    return repr([value for name, value in vars(task.config).items() if name not in _PER_MEMBER])


def most_in_a_group(spec: Spec, config: TrialConfig, slots: Slots) -> int:
    """A user who sets `cpus_per_trial` is promised results that do not depend on the other trials."""
    if spec.trials_per_group or spec.cpus_per_trial:
        return spec.trials_per_group or 1
    if slots.has_gpus:
        return MOST_ON_A_GPU
    is_small = max(config.hidden_size or 0, config.embedding_size or 0) <= WIDEST_ON_A_CPU
    return MOST_ON_A_CPU if is_small and config.precision == "fp32" else 1


def group_size(spec: Spec, config: TrialConfig, slots: Slots, peers: int, trials: int) -> int:
    """For `peers` trials that could be fused, of `trials` that are ready or running. No slot is left idle for it."""
    most = most_in_a_group(spec, config, slots)
    if not spec.trials_per_group:
        rounds = math.ceil(trials / (slots.count * most))
        most = math.ceil(trials / (slots.count * rounds))
    return math.ceil(peers / math.ceil(peers / most))
