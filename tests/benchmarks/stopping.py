"""What ASHA saves and costs: run a sweep with no early stopping, then replay its curves through the schedule."""

import argparse
import statistics

from rich.console import Console
from rich.table import Table

import rsic
from rsic.cli.display import Display
from rsic.cli.results import print_results
from rsic.spec_file import load_spec
from rsic.store import open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.progress import Progress
from rsic.sweep.schedule import Schedule, Status
from rsic.training.record import TrialRecord


def replay(spec, tasks, histories, at_once):
    """The schedule after a sweep in which every epoch takes equally long."""
    schedule = Schedule(spec, tasks, {task.key: TrialRecord(task.key) for task in tasks})
    while schedule.having(Status.WAITING, Status.RUNNING):
        while len(schedule.having(Status.RUNNING)) < at_once and schedule.start_next():
            pass
        for key in schedule.having(Status.RUNNING):
            schedule.report(TrialRecord(key, histories[key][: schedule.records[key].epochs + 1]))
    return schedule


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("spec", "dataset", "store"):
        parser.add_argument(name)
    args = parser.parse_args()
    console = Console(width=110)
    unstopped = {"dataset": args.dataset, "name": "unstopped", "early_stopping": "none"}
    with Display(Console(stderr=True)) as display:
        results = rsic.run(args.spec, args.store, unstopped, progress=display)
    print_results(results)

    histories = {trial["id"]: trial["history"] for trial in results["trials"]}
    tasks = make_plan(load_spec(args.spec, unstopped), open_store(args.store), Progress()).tasks
    epochs, all_epochs = tasks[0].config.epochs, sum(map(len, histories.values()))
    table = Table("grace_epochs", "epochs trained", "saved", "stopped", "winner's val CIDEr", "cost")
    for grace in (None, *range(epochs // 5, epochs, max(epochs // 5, 1))):
        schedule = replay(load_spec(args.spec, {"grace_epochs": grace}), tasks, histories, at_once=2)
        trained = sum(record.epochs for record in schedule.records.values())
        winner = max(
            statistics.fmean(max(schedule.records[key].curve) for key in seeds)
            for first, seeds in schedule.seeds_of.items()
            if schedule.status[first] is Status.COMPLETE
        )
        table.add_row(
            str(grace or "default"),
            f"{trained}/{all_epochs}",
            f"{1 - trained / all_epochs:.0%}",
            str(len(schedule.having(Status.STOPPED))),
            f"{winner:.3f}",
            f"{results['ranking'][0]['val']['cider'] - winner:.3f}",
        )
    console.print(table)


if __name__ == "__main__":
    main()
