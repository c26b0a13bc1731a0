"""Where the work that grows with the number of images runs, if it is not a job: hashing, the audit and the baselines.

This class does it in this process. `rsic.pipeline.session` has a subclass that sends it to Ray's workers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rsic.store import Store

T = TypeVar("T")


class Workers:
    is_here = True

    def for_images(self, files: Store, names: Sequence[str]) -> "Workers":
        """The workers for a dataset with these images. A small one is not worth sending anywhere."""
        return self

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def map(self, title: str, function: Callable[[list[Any]], T], images: Sequence[Any]) -> list[T]:
        """Split the images into parts, and return the function's result for each part, in order."""
        return [function(list(images))]


HERE = Workers()
