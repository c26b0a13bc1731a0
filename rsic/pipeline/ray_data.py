"""Ray Data: a pool of actors that each hold a backbone and process numbered items, such as shards or scenes."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rsic.device import Hardware
from rsic.pipeline.nodes import Nodes

# The fraction of a core that an actor leaves free, so that Ray can always schedule the tasks that read for it.
READER_CPUS = 0.01

Row = dict[str, Any]


def map_on_actors(
    nodes: Nodes,
    items: int,
    actor: type,
    *arguments: Any,
    read: Callable[..., Row] | None = None,
    in_flight: int,
    retries: int,
) -> Iterator[Row]:
    """Yield the output of `actor(*arguments, hardware)` for each row `{"item": number}`, in the order of completion.

    If there is a `read(row, *arguments)`, it runs first, as a task, and its output is the actor's input.
    """
    pool = nodes.capacity().pool(items)

    def run_dataset() -> Iterator[Row]:
        import ray.data

        rows = [{"item": number} for number in range(items)]
        dataset: ray.data.Dataset = ray.data.from_items(rows, override_num_blocks=items)
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        dataset.context.target_max_block_size = None
        dataset.context.raise_original_map_exception = True
        # By default, Ray Data would give up on a large scene, or on a wait for a node, after half an hour.
        dataset.context.execution_no_progress_timeout_s = -1
        cpus, gpus = pool.request.cpus, pool.request.gpus
        if read:
            dataset = dataset.map_batches(
                read,
                fn_args=arguments,
                batch_size=None,
                compute=ray.data.TaskPoolStrategy(size=pool.readers),
                num_cpus=0.9 if gpus else READER_CPUS,  # an actor with a GPU leaves the cores to the readers
            )
        # `max_task_retries` is deprecated here, but nothing else limits the retries of a row that kills every actor.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = dataset.map_batches(
            actor,
            fn_constructor_args=(*arguments, Hardware.granted(cpus, gpus > 0)),
            batch_size=1,
            # The size is fixed, because Ray Data grows a pool only on the nodes that are already running.
            compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=in_flight),
            num_cpus=READER_CPUS if gpus else cpus - READER_CPUS,
            num_gpus=gpus,
            max_task_retries=retries,
        )
        batches: Any = dataset.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0)
        return (row for batch in batches for row in batch.to_pylist())

    here: Any = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    runner: Any = ray.remote(num_cpus=0, scheduling_strategy=here)(DatasetRunner).remote()
    try:
        nodes.poll(pool.request)
        nodes.get(runner.start.remote(run_dataset), pool.request)
        while (row := nodes.get(runner.next_row.remote(), pool.request)) is not None:
            yield row
            nodes.poll(pool.request)
    finally:
        if ray.is_initialized():  # an abandoned generator can be closed later, and `ray.kill` would then start Ray
            ray.kill(runner)


class DatasetRunner:
    """Runs the dataset in an actor on the driver's node, because Ray Data's iterator has no timeout and no cancel.

    So the driver can watch the nodes while it waits, and killing this actor also frees the pool's actors.
    """

    def start(self, rows: Callable[[], Iterator[Row]]) -> None:
        self._rows = rows()

    def next_row(self) -> Row | None:
        return next(self._rows, None)
