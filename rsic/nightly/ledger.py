"""`nightly/NAME/` in the store: each nightly run's verdict, the latest, the baseline and the trend page."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from rsic.nightly.released import without_lucky_verdicts
from rsic.nightly.trend import trend_page
from rsic.store import Json, Store
from rsic.store.lease import Lease, live_leases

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
        return self._read(f"nights/{run}.json")

    def latest(self) -> Json | None:
        """The latest that has ended."""
        return self._read("latest.json")

    def killed(self) -> Json | None:
        """The last to start, if it has not ended and its process is gone."""
        run = max(self.runs(), default=None)
        # The lease is taken before the record begins and let go after it ends, so it is read between them.
        if run is None or _lease_name(run) in live_leases(self.store):
            return None
        return night if (night := self.night(run)) and not night["ended"] else None

    def baseline(self) -> Json | None:
        return self.store.read_record(self.file("baseline.json"), FORMAT)

    @contextmanager
    def holding(self, run: str) -> Iterator[None]:
        """A sign of life. The run's own lease covers neither the checks before it nor the judging after it."""
        with Lease(self.store, _lease_name(run), lambda _: None) as lease:  # the run's own lease gives the notes
            lease.take()
            yield

    def begin(self, night: Json) -> None:
        """What stays if the process is killed. `latest.json` is left alone, so its readers get no false alarm."""
        unended = night | {"ended": None, "reasons": ["it has not ended. Unless it is still running, it was killed."]}
        self.store.write_json(self.file(f"nights/{night['run']}.json"), unended)
        self._draw()

    def add(self, night: Json) -> None:
        self.store.write_json(self.file(f"nights/{night['run']}.json"), night)
        self.store.write_json(self.file("latest.json"), night)
        self._draw()

    def accept(self, night: Json) -> None:
        """`night` has its `captions`."""
        self.store.write_json(self.file("baseline.json"), night)
        self._draw()

    def _read(self, name: str) -> Json | None:
        night = self.store.read_record(self.file(name), FORMAT)
        if not night or "add_seeds" in night or night["verdict"] == "incomplete":
            return night
        baseline = night["baseline"] and self.store.read_record(self.file(f"nights/{night['baseline']}.json"), FORMAT)
        return without_lucky_verdicts(night, baseline or night)

    def _draw(self) -> None:
        with ThreadPoolExecutor(8) as pool:
            nights = list(filter(None, pool.map(self.night, self.runs()[-SHOWN_NIGHTS:])))
        self.store.write(self.file("trend.html"), trend_page(self.name, nights, self.baseline()).encode())


def _lease_name(run: str) -> str:
    return f"_nightly-{run}"
