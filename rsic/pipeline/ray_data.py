"""Ray Data: actors that each hold a backbone and process shards or scenes, and tasks that check images."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rsic.pipeline.nodes import Nodes
from rsic.pipeline.resources import Request

# The fraction of a core that an actor leaves free, so that Ray can always schedule the tasks that read for it.
READER_CPUS = 0.01

Row = dict[str, Any]
T = TypeVar("T")

_received: dict[str, Any] = {}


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
    pool, sent = nodes.capacity().pool(items), _SentOnce(arguments)

    def build() -> "ray.data.Dataset":
        dataset = _dataset_of([{"item": number} for number in range(items)])
        cpus, gpus = pool.request.cpus, pool.request.gpus
        if read:
            dataset = dataset.map_batches(
                lambda row: read(row, *sent.get()),
                batch_size=None,
                compute=ray.data.TaskPoolStrategy(size=pool.readers),
                num_cpus=0.9 if gpus else READER_CPUS,  # an actor with a GPU leaves the cores to the readers
            )
        # `max_task_retries` is deprecated here, but nothing else limits the retries of a row that kills every actor.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = dataset.map_batches(
            actor,
            fn_constructor_args=(*arguments, pool.request.hardware),
            batch_size=1,
            # The size is fixed, because Ray Data grows a pool only on the nodes that are already running.
            compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=in_flight),
            num_cpus=READER_CPUS if gpus else cpus - READER_CPUS,
            num_gpus=gpus,
            max_task_retries=retries,
        )
        return dataset

    return _rows_of(build, nodes, pool.request)


def map_on_tasks(nodes: Nodes, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[tuple[int, T]]:
    """Yield each item's number and the function's result for it, in the order of completion. A task has one core."""
    nodes.capacity()  # it refuses a trial that can never fit
    rows = [{"item": number, "data": pickle.dumps(item)} for number, item in enumerate(items)]
    sent = _SentOnce((function, nodes.shared))

    def apply(row: Row) -> Row:
        call, shared = sent.get()
        shared.check()
        return {"item": row["item"], "data": pickle.dumps(call(pickle.loads(row["data"])))}

    found = _rows_of(lambda: _dataset_of(rows).map(apply, num_cpus=1), nodes, Request(1, 0))
    return ((row["item"], pickle.loads(row["data"])) for row in found)


class _SentOnce:
    """Ray Data unpickles a task's arguments for every task, and these may grow with the dataset."""

    def __init__(self, value: Any) -> None:
        self._reference = ray.put(value)

    def get(self) -> Any:
        if (key := self._reference.hex()) not in _received:
            _received.clear()
            _received[key] = ray.get(self._reference)
        return _received[key]


def _dataset_of(rows: list[Row]) -> "ray.data.Dataset":
    import ray.data

    dataset: ray.data.Dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = None
    dataset.context.raise_original_map_exception = True
    # By default, Ray Data would give up on a large scene, or on a wait for a node, after half an hour.
    dataset.context.execution_no_progress_timeout_s = -1
    return dataset


def _rows_of(build: Callable[[], "ray.data.Dataset"], nodes: Nodes, request: Request) -> Iterator[Row]:
    def run_dataset() -> Iterator[Row]:
        batches: Any = build().iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0)
        return (row for batch in batches for row in batch.to_pylist())

    here: Any = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    runner: Any = ray.remote(num_cpus=0, scheduling_strategy=here)(DatasetRunner).remote()
    try:
        nodes.poll(request)
        nodes.get(runner.start.remote(run_dataset), request)
        while (row := nodes.get(runner.next_row.remote(), request)) is not None:
            yield row
            nodes.poll(request)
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
