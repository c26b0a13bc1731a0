"""A pool of Ray Data actors that each hold a backbone."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray.data

from rsic.pipeline.resources import Resources


@dataclass(frozen=True)
class Pool:
    least: int
    most: int
    threads: int
    gpus: int

    @classmethod
    def of(cls, resources: Resources, items: int) -> "Pool":
        """With fewer items than actors, each gets more threads."""
        least, most = (min(actors, items) for actors in (resources.extractors, resources.most_extractors))
        threads = resources.extractor_threads * (1 if resources.extractor_gpus else resources.extractors // least)
        return cls(least, most, threads, resources.extractor_gpus)

    def map(
        self, rows: ray.data.Dataset, actor: type, *arguments: Any, cpus: float, in_flight: int, retries: int
    ) -> ray.data.Dataset:
        """Each row through `actor(*arguments, threads, has_gpu)`."""
        # Ray offers no other way to bound the retries. By default, a row that kills every actor is tried for ever.
        warnings.filterwarnings("ignore", "`ray_remote_args_fn` is deprecated")
        return rows.map_batches(
            actor,
            fn_constructor_args=(*arguments, self.threads, bool(self.gpus)),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=self.least, max_size=self.most, max_tasks_in_flight_per_actor=in_flight
            ),
            num_cpus=cpus,
            num_gpus=self.gpus,
            ray_remote_args_fn=lambda: {"max_task_retries": retries},
        )


def rows_of(items: Sequence[dict[str, Any]]) -> ray.data.Dataset:
    """A block for each, and no output of Ray's own."""
    dataset = ray.data.from_items(list(items), override_num_blocks=len(items))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = None
    return dataset
