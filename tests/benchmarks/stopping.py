"""What ASHA saves and costs: replay the stored validation curves of unstopped sweeps through the schedule."""

import argparse
import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import rsic
from rsic.cli.console import Display
from rsic.device import Hardware
from rsic.jobs import Executor, Slots
from rsic.progress import Lines
from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.sweep.schedule import Schedule, Status
from rsic.training.records import Task, TrialRecord
from tests.benchmarks.lstm import REFERENCE, plan_of, run_script, time_epoch
from tests.benchmarks.measuring import CORES, Clock, apart

CURVES = Path(__file__).with_name("curves.json")
"""For each sweep, each trial's greedy validation CIDEr on UCM-captions after every epoch."""
_BOTH, _SMALL = {"backbone": ["resnet18", "resnet50"], "loss": "tce"}, {"preset": "small"}
SWEEPS = {
    "gammas": _BOTH | {"gamma": [0, 0.1, 0.2, 0.3, 0.4]},
    "short": _SMALL | _BOTH | {"gamma": [0, 0.1, 0.2, 0.4]},
    "rates": _SMALL | {"learning_rate": [2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3, 8e-3], "epochs": 20},
    "losses": _SMALL
    | {"loss": ["pce", "nce", "tce"], "gamma": [0.1, 0.4], "label_smoothing": [0, 0.1]}
    | {"learning_rate": 5e-4, "epochs": 40},
}
TIMED = "gammas"
GRACES, TIMED_IMAGES = (1, 2, 3, 4, 5, 10, None), 128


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
    for backbone in spec["backbone"]:
        with tempfile.TemporaryDirectory() as scratch:
            extraction += apart((time_extraction, spec, store, backbone, script, file := Path(scratch, "features")))[0]
            theirs[backbone] = run_script(script, spec["dataset"], "--features", file, epochs=1)["seconds_per_epoch"]
    ours = apart(*((time_epoch, spec, store, 1, {"backbone": backbone}, 2) for backbone in theirs))
    return extraction, theirs, {backbone: seconds for backbone, (seconds, _) in zip(theirs, ours, strict=True)}


def replayed(name, curves, grace, at_once, seconds=lambda task: 1):
    """The schedule, its time, and the validation CIDEr by which its winner is below the unstopped sweep's."""
    spec = load_spec(SWEEPS[name] | {"name": name, "dataset": "ucm"} | ({"grace_epochs": grace} if grace else {}))
    tasks = [Task(key, c, Component(c.model), None, {}, "") for key, c in zip(curves, spec.trials(), strict=True)]
    histories = {key: [{"val_cider": score} for score in curve] for key, curve in curves.items()}
    schedule, seconds = replay(spec, tasks, histories, at_once, seconds)
    best = max(max(curves[key]) for key in schedule.having(Status.COMPLETE))
    return schedule, seconds, max(map(max, curves.values())) - best


def train_curves(dataset, store):
    found = {}
    for name, sweep in SWEEPS.items():
        spec = sweep | {"name": name, "dataset": dataset, "early_stopping": "none", "test": False}
        plan = plan_of(spec, store)
        if any(TrialRecord.read(plan.store, task.key).epochs < task.config.epochs for task in plan.tasks):
            with Display(Console(stderr=True)) as display:
                rsic.run(spec, store, progress=display)
        records = {task.key: TrialRecord.read(plan.store, task.key) for task in plan.tasks}
        label = Schedule(plan.spec, plan.tasks, records).label
        found[name] = {label(key): [round(score, 3) for score in record.curve] for key, record in records.items()}
    CURVES.write_text(json.dumps(found).replace('], "', '],\n  "').replace('}, "', '},\n "') + "\n")


def show_graces(stored):
    table = Table(
        "grace_epochs", *stored, title="Share of the epochs on two cores; the most CIDEr lost on 1 to 8 cores"
    )
    for grace in GRACES:
        cells = []
        for name, curves in stored.items():
            epochs = sum(record.epochs for record in replayed(name, curves, grace, 2)[0].records.values())
            lost = max(replayed(name, curves, grace, at_once)[2] for at_once in (1, 2, 4, 8))
            cells.append(f"{epochs / sum(map(len, curves.values())):.0%}; {lost:.3f}")
        table.add_row(str(grace or "default"), *cells)
    table.add_row("winner", *(max(curves, key=lambda label: max(curves[label])) for curves in stored.values()))
    Console(width=120).print(table)


def show_speed(curves, dataset, store, script):
    spec = SWEEPS[TIMED] | {"name": TIMED, "dataset": dataset}
    for job in (plan := plan_of(spec, store)).feature_jobs():
        Executor(Lines(), Hardware("auto", CORES)).run(job)
    (their_extraction, our_extraction), theirs, ours = time_costs(spec, store, script)
    whole = their_extraction + sum(theirs[task.config.backbone] * task.config.epochs for task in plan.tasks)
    print(f"The script: {whole / 60:.0f} minutes. Extraction: {their_extraction:.0f} s, rsic's {our_extraction:.0f} s.")
    print(*(f"An epoch on {name}: {theirs[name]:.1f} s, rsic's on one core {ours[name]:.1f} s." for name in ours))
    for grace in GRACES:
        _, seconds, lost = replayed(TIMED, curves, grace, CORES, lambda task: ours[task.config.backbone])
        seconds += our_extraction
        print(f"grace_epochs {grace or 'default'}: {seconds / 60:.0f} minutes, {whole / seconds:.1f}x, {lost:.3f} lost")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("store", help="keeps the features and trials for the next run")
    parser.add_argument("--script", default=str(REFERENCE), help="another script with its options and output")
    parser.add_argument("--train", action="store_true", help="train the curves again, which takes hours")
    args = parser.parse_args()
    if not Path(args.script).is_file():
        parser.error(f"{args.script} does not exist. Pass BASELINE=FILE to make, or leave it out.")
    if args.train:
        train_curves(args.dataset, args.store)
    show_graces(stored := json.loads(CURVES.read_text()))
    show_speed(stored[TIMED], args.dataset, args.store, args.script)


if __name__ == "__main__":
    main()
