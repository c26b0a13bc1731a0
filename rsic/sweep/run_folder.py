"""`runs/NAME/` in the store."""

from dataclasses import dataclass
from typing import Any

from rsic.store import Store

FORMAT = 1

_BESIDE_RESULTS: tuple[str, ...] = (
    "audit.json",
    "best/",
    "evaluations/",
    "splits.json",
    "status.json",
    "tensorboard/",
    "trials/",
)
_BESIDE_RESULTS += ("examples.json", "report.")


@dataclass(frozen=True)
class RunFolder:
    store: Store
    name: str

    def file(self, relative: str) -> str:
        return f"runs/{self.name}/{relative}".rstrip("/")

    def read_results(self) -> dict[str, Any] | None:
        return self.store.read_record(self.file("results.json"), FORMAT)

    def write_results(self, results: dict[str, Any]) -> None:
        self.store.write_json(self.file("results.json"), results)

    def read_status(self) -> dict[str, Any] | None:
        return self.store.read_record(self.file("status.json"), FORMAT)

    def write_status(self, status: dict[str, Any]) -> None:
        self.store.write_json(self.file("status.json"), {"format": FORMAT, **status})

    def move_to_history(self) -> str:
        """Move the results, and all that they name, to `history/N/`, and give that address."""
        names = self.store.names(self.file(""))
        numbers = [name.split("/")[1] for name in names if name.startswith("history/")]
        target = f"history/{max((int(number) for number in numbers if number.isdecimal()), default=0) + 1}"
        # Nothing is deleted until all is copied, and results.json goes last both times.
        moved = [*(name for name in names if name.startswith(_BESIDE_RESULTS)), "results.json"]
        for name in moved:
            self.store.write(self.file(f"{target}/{name}"), self.store.read(self.file(name)))
        for name in moved:
            self.store.delete(self.file(name))
        return self.store.address(self.file(target))
