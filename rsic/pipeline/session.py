"""A run's Ray, which starts when it is first needed, and the workers that take a dataset's images off the driver."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from rsic.pipeline.cluster import outside_the_jobs_folder, ray_cluster, worker_errors
from rsic.pipeline.resources import FolderNotShared
from rsic.progress import Progress
from rsic.spec.schema import Spec
from rsic.store import Store
from rsic.store.lease import Lease
from rsic.workers import HERE, Workers

if TYPE_CHECKING:
    from rsic.pipeline.nodes import Nodes

# The driver checks fewer local images than this in about the time that Ray Data takes to start.
LARGE_DATASET = 4_000
IMAGES_IN_A_PART = 500
LOGS = "--verbose shows the workers' logs."

T = TypeVar("T")


class Session(ExitStack):
    """After `close`, it starts again if it is needed."""

    def __init__(self, cpus: int | None, verbose: bool) -> None:
        super().__init__()
        self._cpus, self._verbose, self._is_connected = cpus, verbose, False
        self.is_local_ray, self.may_start = False, True

    @contextmanager
    def unused(self) -> Iterator[None]:
        """After an error or an interruption, the driver does what is left itself."""
        self.may_start = False
        try:
            yield
        finally:
            self.may_start = True

    @contextmanager
    def connected(self, progress: Progress | None = None) -> Iterator[None]:
        with outside_the_jobs_folder():
            if not self._is_connected:
                (progress or Progress()).stage("Starting Ray")
                self.is_local_ray = self.enter_context(ray_cluster(self._cpus, self._verbose))
                self._is_connected = True
                self.callback(setattr, self, "_is_connected", False)
            yield


@dataclass(eq=False)
class RayWorkers(Workers):
    session: Session
    spec: Spec
    store: Store
    progress: Progress
    lease: Lease
    image: tuple[Store, str] | None = None
    """A file of the dataset, which every node must see."""
    is_here: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """On a worker, the work is done in place."""
        return Workers, ()

    def for_images(self, files: Store, names: Sequence[str]) -> Workers:
        if not names or not (len(names) >= LARGE_DATASET or files.is_remote):
            return HERE
        return replace(self, image=(files, names[0]))

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        def on_a_worker(nodes: "Nodes") -> T:
            return nodes.call(nodes.capacity().one_process(has_gpu=False), function, *arguments)

        return self._sent("a worker's task", on_a_worker, lambda: function(*arguments))

    def map(self, title: str, function: Callable[[list[Any]], T], images: Sequence[Any]) -> list[T]:
        parts = [list(images[first : first + IMAGES_IN_A_PART]) for first in range(0, len(images), IMAGES_IN_A_PART)]

        def on_ray_data(nodes: "Nodes") -> list[T]:
            from rsic.pipeline.ray_data import map_on_tasks

            found, done = {}, 0
            self.progress.stage(title)
            for number, result in map_on_tasks(nodes, function, parts):
                found[number], done = result, done + len(parts[number])
                self.progress.counted(title, "images", done, len(images))
            return [found[number] for number in range(len(parts))]

        return self._sent(title.lower(), on_ray_data, lambda: list(map(function, parts))) if parts else []

    def _sent(self, work: str, on_ray: Callable[["Nodes"], T], here: Callable[[], T]) -> T:
        """Images that only the driver sees are fine if their features are stored. If not, extraction refuses them."""
        if self.session.may_start and not self.is_here:
            self.lease.take()  # `rsic status` then shows a wait for a node, and no prune starts
            try:
                with self.session.connected(self.progress), worker_errors(work, LOGS):
                    from rsic.pipeline.nodes import Nodes, shared_folders

                    with shared_folders(self.store, [self.image] if self.image else []) as shared:
                        return on_ray(Nodes(self.spec, self.progress, shared, checks_nodes=False))
            except FolderNotShared as error:
                self.progress.note(f"the driver checks the images itself, because {error}")
                self.is_here = True
        return here()
