"""What ASHA saves and costs: train a sweep with no early stopping, then replay its curves through the schedule."""

import argparse
import runpy
import tempfile
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import rsic
from rsic.cli.console import Display
from rsic.jobs import Slots
from rsic.spec.loading import load_spec
from rsic.sweep.schedule import Schedule, Status
from rsic.training.records import TrialRecord
from tests.benchmarks.lstm import REFERENCE, plan_of, run_script, time_epoch
from tests.benchmarks.measuring import CORES, Clock, apart

SWEEP = {"name": "unstopped", "backbone": ["resnet18", "resnet50"], "loss": "tce", "gamma": [0, 0.1, 0.2, 0.3, 0.4]}
GRACES, TIMED_IMAGES = (2, 3, 5, 10, 20, 50), 128


def replay(spec, tasks, histories, at_once, seconds=lambda task: 1):
    """The schedule after a sweep whose epochs take these `seconds`, and the time at which it ends."""
    schedule = Schedule(spec, tasks, {task.key: TrialRecord(task.key) for task in tasks})
    due, now = {}, 0
    while schedule.having(Status.WAITING, Status.RUNNING):
        while len(due) < at_once and (group := schedule.start_next(Slots(at_once))):
            due[tuple(task.key for task in group)] = now + sum(map(seconds, group))
        now = due.pop(keys := min(due, key=due.get))
        if running := schedule.advance([TrialRecord(k, histories[k][: schedule.records[k].epochs + 1]) for k in keys]):
            due[tuple(running)] = now + sum(seconds(schedule.tasks[key]) for key in running)
    return schedule, now


def time_extraction(spec, store, backbone, script, features_file):
    """The script's seconds and rsic's for all the images, from some of them. Writes features that the script reads."""
    import torch

    from rsic.device import Hardware
    from rsic.vision.extractor import Extractor
    from rsic.vision.features import open_features, read_pixels

    plan, clock, device = plan_of(spec, store), Clock(), Hardware.granted(CORES, torch.cuda.is_available()).claim()
    features, images, extract = plan.features[backbone], plan.images, runpy.run_path(script)["extract"]
    names = images.names[:TIMED_IMAGES]
    paths = [images.files.local(name) for name in names]
    extract(paths[:1], backbone, device.type)  # any download
    extractor = Extractor(
        features.backbone, {"backbone": plan.store.read(features.backbone.weights_file)}, ["pooled"], device
    )
    for name, some in (("start", paths[:1]), ("script", paths)):
        with clock.timing(name):
            extract(some, backbone, device.type)
    with clock.timing("rsic"):
        extractor(read_pixels(images.files, names, [224])[224])
    # In another order than the script's, which changes its scores and not its time.
    stored = np.array(open_features(plan.store, features.keys["pooled"])[:])
    count = sum(len(split.rows) for split in plan.splits.values())
    torch.save(torch.as_tensor(np.resize(stored, (count, stored.shape[1]))), features_file)
    return np.array([clock["script"] - clock["start"], clock["rsic"]]) * count / len(names)


def time_costs(spec, store, script):
    """Both sides' extraction, and an epoch for each backbone: the script's on all cores, and rsic's on one each."""
    extraction, theirs = np.zeros(2), {}
    for backbone in SWEEP["backbone"]:
        with tempfile.TemporaryDirectory() as scratch:
            extraction += apart((time_extraction, spec, store, backbone, script, file := Path(scratch, "features")))[0]
            theirs[backbone] = run_script(script, spec["dataset"], "--features", file, epochs=1)["seconds_per_epoch"]
    ours = apart(*((time_epoch, spec, store, 1, {"backbone": backbone}, 2) for backbone in theirs))
    return extraction, theirs, {backbone: seconds for backbone, (seconds, _) in zip(theirs, ours, strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("store", help="keeps the curves for the next run")
    parser.add_argument("--script", default=str(REFERENCE), help="another script with its options and output")
    args = parser.parse_args()
    if not Path(args.script).is_file():
        parser.error(f"{args.script} does not exist. Pass BASELINE=FILE to make, or leave it out.")
    spec = SWEEP | {"dataset": args.dataset}
    plan = plan_of(spec, args.store)
    if any(TrialRecord.read(plan.store, task.key).epochs < task.config.epochs for task in plan.tasks):
        with Display(Console(stderr=True)) as display:
            rsic.run(spec, args.store, {"early_stopping": "none", "test": False}, progress=display)
    records = {task.key: TrialRecord.read(plan.store, task.key) for task in plan.tasks}
    histories, best = {key: record.history for key, record in records.items()}, max(r.merit for r in records.values())
    (their_extraction, our_extraction), theirs, ours = time_costs(spec, args.store, args.script)
    script = their_extraction + sum(theirs[task.config.backbone] * task.config.epochs for task in plan.tasks)

    table = Table("grace_epochs", "epochs trained", "stopped", "winner", "val CIDEr lost", "minutes", "ratio")
    for grace in GRACES:
        stopping = load_spec(spec, {"grace_epochs": grace})
        schedule, seconds = replay(stopping, plan.tasks, histories, CORES, lambda task: ours[task.config.backbone])
        winner = max(schedule.having(Status.COMPLETE), key=lambda key: records[key].merit)
        table.add_row(
            str(grace),
            str(sum(record.epochs for record in schedule.records.values())),
            str(len(schedule.having(Status.STOPPED))),
            schedule.label(winner),
            f"{best - records[winner].merit:.3f}",
            f"{(our_extraction + seconds) / 60:.0f}",
            f"{script / (our_extraction + seconds):.1f}x",
        )
    Console(width=110).print(table)
    print(
        f"The script: {script / 60:.0f} minutes. Extraction: {their_extraction:.0f} s, rsic's {our_extraction:.0f} s."
    )
    print(*(f"An epoch on {name}: {theirs[name]:.1f} s, rsic's on one core {ours[name]:.1f} s." for name in ours))


if __name__ == "__main__":
    main()
