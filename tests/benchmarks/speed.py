"""Each stage beside its reference, and beside this machine's peak matmul throughput. Run it on an idle machine."""

import argparse
import json
import shutil
import statistics
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.table import Table

from rsic.device import cpu_name
from rsic.nightly.trend import BENCH_FORMAT
from tests.benchmarks import lstm, scoring
from tests.benchmarks.measuring import CORES, Rates


def record_of(rows, figures, rates):
    return {
        "format": BENCH_FORMAT,
        "measured": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": {"cpu": cpu_name(), "cores": CORES, "torch": version("torch"), "ray": version("ray")},
        "gflops": [rate / 1e9 for rate in rates],
        "rows": [asdict(row) | {"ratio": row.ratio} for row in rows],
        "figures": figures,
    }


def show(record):
    rates, console = record["gflops"], Console(width=130)
    title = f"{CORES} cores multiply at {statistics.median(rates):.0f} GFLOPS ({min(rates):.0f} to {max(rates):.0f})"
    table = Table("work", "reference", "its time", "rsic", "ratio", "share of peak matmul", title=title)
    shapes = {"yardstick_seconds": "{:.2f} s", "seconds": "{:.2f} s", "ratio": "{:.2f}x", "share": "{:.0%}"}
    for row in record["rows"]:
        numbers = (shape.format(row[key]) if row[key] else "-" for key, shape in shapes.items())
        table.add_row(row["work"], row["yardstick"], *numbers)
    console.print(table, *(f"{name}: {value:.3g}" for name, value in record["figures"].items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder with dataset.json and images/")
    parser.add_argument("--script", default=str(lstm.REFERENCE), help="another script with its options and output")
    parser.add_argument("--json", type=Path, required=True, help="the file to write")
    args = parser.parse_args()
    if not Path(args.dataset, "dataset.json").exists():
        parser.error(f"{args.dataset} holds no dataset.json. Pass DATASET=FOLDER to make.")
    if not Path(args.script).is_file():
        parser.error(f"{args.script} does not exist. Pass BASELINE=FILE to make, or leave it out.")
    if not shutil.which("java"):
        parser.error("pycocoevalcap, the reference for scoring, needs Java. Install it.")
    if not args.json.parent.is_dir() or args.json.is_dir():
        parser.error(f"{args.json} cannot be written. Pass BENCH=FILE to make, in a folder that exists.")
    args.json.unlink(missing_ok=True)  # or a failure would leave the last figures to pass for today's

    rows, figures = lstm.measure(args.dataset, args.script, rates := Rates())
    from tests.benchmarks import retrieval  # brings torch, so it comes after the sweep

    rows += [*retrieval.measure(args.dataset, rates), *scoring.measure(args.dataset)]
    args.json.write_text(json.dumps(record := record_of(rows, figures, rates), indent=1))
    show(record)


if __name__ == "__main__":
    main()
