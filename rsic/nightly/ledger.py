"""`nightly/NAME/` in the store: each night's verdict, the latest, the baseline and the trend page."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rsic.nightly.trend import trend_page
from rsic.store import Json, Store

FORMAT = 1
SHOWN_NIGHTS = 365


@dataclass(frozen=True)
class Ledger:
    store: Store
    name: str

    def file(self, relative: str) -> str:
        return f"nightly/{self.name}/{relative}"

    def runs(self) -> list[str]:
        return [name.removesuffix(".json") for name in self.store.names(self.file("nights"))]

    def night(self, run: str) -> Json | None:
        return self.store.read_record(self.file(f"nights/{run}.json"), FORMAT)

    def latest(self) -> Json | None:
        return self.store.read_record(self.file("latest.json"), FORMAT)

    def baseline(self) -> Json | None:
        return self.store.read_record(self.file("baseline.json"), FORMAT)

    def add(self, night: Json) -> None:
        self.store.write_json(self.file(f"nights/{night['run']}.json"), night)
        self.store.write_json(self.file("latest.json"), night)
        self._draw()

    def accept(self, night: Json) -> None:
        """`night` has its `captions`."""
        self.store.write_json(self.file("baseline.json"), night)
        self._draw()

    def _draw(self) -> None:
        with ThreadPoolExecutor(8) as pool:
            nights = list(filter(None, pool.map(self.night, self.runs()[-SHOWN_NIGHTS:])))
        self.store.write(self.file("trend.html"), trend_page(self.name, nights, self.baseline()).encode())
