"""What orchestration costs, and how a sweep scales with workers and images. Run it on an idle Linux machine."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image, ImageChops

import rsic
from tests.cluster.sites import local_site
from tests.helpers import read_json, rsic_command, write_json, write_spec

MIB = 1024**2
CORES = sorted(os.sched_getaffinity(0))
LOOP = """
import sys
from rsic.device import Hardware
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.training.jobs import Training
plan = make_plan(load_spec(sys.argv[1]), open_store(sys.argv[2]), Progress())
for task in plan.tasks:
    job = Training(plan.training_data, task)
    for _ in range(task.config.stage_epochs):
        job.step(Hardware.granted(1, False))
"""


def timed(command, core=None):
    started = time.perf_counter()
    pin = [] if core is None else ["taskset", "-c", str(core)]
    done = subprocess.run([*pin, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def sweep_of(base, trials, **changes):
    gammas = [number / 20 for number in range(1, trials + 1)]
    return base | {"loss": "tce", "gamma": gammas, "early_stopping": "none", "gpus_per_trial": 0} | changes


def epochs_in(seconds, base, folder):
    """It leaves the features in `folder / "store"`."""
    spec = write_spec(folder, sweep_of(base, 1, name="probe", epochs=1, gamma=0.9))
    timed(rsic_command("run", spec, "--store", folder / "store"))
    return max(round(seconds / read_json(folder / "store/runs/probe/results.json")["trials"][0]["train_seconds"]), 1)


def orchestration(base, folder, given):
    """Each side has one core for all its processes, and they run at the same time, so both meet the same drift."""
    spec = write_spec(folder, sweep_of(base, given.trials, epochs=epochs_in(given.seconds, base, folder)))
    looped = shutil.copytree(folder / "store", folder / "looped")
    commands = [sys.executable, "-c", LOOP, spec, looped], rsic_command("run", spec, "--store", folder / "store")
    with ThreadPoolExecutor(2) as pool:
        loop, sweep = pool.map(timed, commands, (CORES[0], CORES[-1]))
    trained = sum(trial["train_seconds"] for trial in read_json(folder / "store/runs/bench/results.json")["trials"])
    print(f"{given.trials} trials of {trained / given.trials:.0f} s: a loop {loop:.1f} s, rsic run {sweep:.1f} s")
    print(f"  orchestration costs {sweep / loop - 1:.1%}")
    print(f"  all but the epochs is {1 - trained / sweep:.1%} of rsic run")


def workers(base, folder, given):
    """Through the Jobs API, with the dataset and the store on S3. Each worker is held to one core."""
    spec = sweep_of(base, 4, epochs=epochs_in(given.seconds, base, folder), dataset="s3://rsic/data")
    seconds = {}
    for count in (1, 2):
        (home := folder / str(count)).mkdir()
        with local_site(home, f"--workers={count}") as site:
            for raylet, core in zip(site.state()["workers"].values(), (CORES[0], CORES[-1]), strict=False):
                subprocess.run(["taskset", "-a", "-p", "-c", str(core), str(raylet)], check=True, capture_output=True)
            rsic.upload(base["dataset"], spec["dataset"])
            rsic.fetch(spec, site.store.address())
            job = site.submit("run", spec)
            if job.wait(3600):
                sys.exit(job.log())
            whole = (job.details()["end_time"] - job.details()["start_time"]) / 1000
            seconds[count] = {"the job": whole, **site.store.read_record("runs/bench/results.json", 1)["seconds"]}
    for stage, one in seconds[1].items():
        print(f"{stage}: one worker {one:.1f} s, two {seconds[2][stage]:.1f} s, {one / seconds[2][stage]:.2f}x")


def enlarged(dataset, folder, times):
    """Each image again, rolled by another offset."""
    images = read_json(Path(dataset, "dataset.json"))["images"]
    (folder / "images").mkdir(parents=True)

    def copy(number):
        image = images[number % len(images)]
        with Image.open(Path(dataset, "images", image["filename"])) as picture:
            ImageChops.offset(picture, 23 * (number // len(images))).save(folder / f"images/{number}.jpg", quality=90)
        return image | {"filename": f"{number}.jpg", "imgid": number}

    with ThreadPoolExecutor(len(CORES)) as pool:
        write_json(folder / "dataset.json", {"images": list(pool.map(copy, range(times * len(images))))})
    return times * len(images)


def watched(command):
    """For each stage of a run, by the first word of its lines: its seconds, and the driver's peak memory of its own."""
    stages, stage = {}, ["Checking"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as driver:

        def follow():
            for line in driver.stderr:
                print(line, end="", file=sys.stderr)
                stage[0] = line.split()[0] if line[0].isupper() else stage[0]

        threading.Thread(target=follow, daemon=True).start()
        while driver.poll() is None:
            started, (seconds, peak) = time.perf_counter(), stages.get(name := stage[0], (0, 0))
            with suppress(psutil.Error):
                peak = max(peak, (memory := driver.memory_info()).rss - memory.shared)
            time.sleep(0.1)
            stages[name] = seconds + time.perf_counter() - started, peak
    if driver.returncode:
        sys.exit("The run failed.")
    return stages


def images(base, folder, given):
    extraction = []
    for times in (1, 10):
        size = enlarged(base["dataset"], data := folder / f"data-{times}", times)
        spec = base | {"dataset": str(data), "preset": "small", "epochs": 1}
        rsic.fetch(spec, store := folder / f"store-{times}")
        stages = watched(rsic_command("run", write_spec(folder, spec), "--store", store))
        results = read_json(store / "runs/bench/results.json")
        extraction.append(results["seconds"]["features"])
        print(
            f"{size:,} images on {', '.join(results['work']['hardware'])}: features in {extraction[-1]:.1f} s, of which"
        )
        print(f"  {results['work']['extraction_seconds']:.1f} s in the backbone, summed over the workers")
        for stage, (seconds, peak) in stages.items():
            print(f"  {stage}: {seconds:.1f} s, the driver at {peak / MIB:,.0f} MiB")
    print(f"extraction grows {extraction[1] / extraction[0]:.1f}x")


def main():
    parts = {part.__name__: part for part in (orchestration, workers, images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seconds", type=float, default=60, help="of each trial")
    parser.add_argument("--trials", type=int, default=6, help="for the cost of orchestration")
    parser.add_argument("--spec", type=json.loads, default={}, help="keys of the spec to change, as JSON")
    given = parser.parse_args()
    base = {"name": "bench", "dataset": str(given.dataset.resolve()), "meteor": False, "spice": False} | given.spec
    for name in [given.only] if given.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](base, Path(folder), given)


if __name__ == "__main__":
    main()
