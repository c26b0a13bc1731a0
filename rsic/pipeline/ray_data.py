"""Ray Data: a pool of actors that each hold a backbone."""

import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import ray.data

from rsic.device import Hardware
from rsic.pipeline.nodes import Nodes
from rsic.pipeline.resources import Pool

# The part of a core that an actor leaves free, so that the tasks that read for it can always be placed.
READER_CPUS = 0.01

_POLL: ContextVar[Callable[[], None]] = ContextVar("poll")


def rows_of(items: Sequence[dict[str, Any]]) -> ray.data.Dataset:
    """A block for each, and no output of Ray's own."""
    dataset = ray.data.from_items(list(items), override_num_blocks=len(items))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = None
    # Ray's own limit would end a long scene, or a wait for a node, after half an hour.
    dataset.context.execution_no_progress_timeout_s = -1
    dataset.context.custom_execution_callback_classes = [_Polling]  # type: ignore[list-item]
    return dataset


def through_pool(
    rows: ray.data.Dataset, pool: Pool, nodes: Nodes, actor: type, *arguments: Any, in_flight: int, retries: int
) -> Iterator[dict[str, Any]]:
    """What `actor(*arguments, hardware)` gives for each row, as it comes."""
    # Ray offers no other way to name the actors, or to bound the tries of a row that kills every actor.
    warnings.filterwarnings("ignore", "`ray_remote_args_fn` is deprecated")
    names: list[str] = []

    def options() -> dict[str, Any]:
        names.append(f"rsic-pool-{uuid.uuid4().hex}")
        return {"max_task_retries": retries, "name": names[-1]}

    done = rows.map_batches(
        actor,
        fn_constructor_args=(*arguments, Hardware.granted(pool.each.cpus, bool(pool.each.gpus))),
        batch_size=1,
        # Of a fixed size: Ray Data would grow a pool only within the nodes that are there already.
        compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=in_flight),
        num_cpus=READER_CPUS if pool.each.gpus else pool.each.cpus - READER_CPUS,
        num_gpus=pool.each.gpus,
        ray_remote_args_fn=options,
    )
    # Before its loop begins, Ray Data starts helpers on the driver's node, and would wait for them for ever.
    nodes.wait_for_own_check()
    nodes.poll(pool.each)
    token = _POLL.set(partial(nodes.poll, pool.each))
    try:
        batch: Any
        for batch in done.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0):
            yield from batch.to_pylist()
    except Exception:
        # After a failure, Ray Data leaves its actors to the garbage collector, and the next pool would wait for room.
        for name in names:
            with suppress(ValueError):  # it has ended
                ray.kill(ray.get_actor(name))
        raise
    finally:
        _POLL.reset(token)


class _Polling:
    """A callback of Ray Data's loop. Ray builds it with no arguments, and sends the class to the workers."""

    def __init__(self) -> None:
        self._poll = _POLL.get()

    def on_execution_step(self, executor: object) -> None:
        self._poll()

    def _ignore(self, *_: object) -> None:
        pass

    before_execution_starts = after_execution_succeeds = after_execution_fails = _ignore
