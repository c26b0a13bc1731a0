"""Extraction, an epoch and a sweep beside the reference script, in turn, on the same images and cores."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from tests.benchmarks.measuring import CORES, Clock, Row, apart
from tests.helpers import rsic_command

GAMMAS, EPOCHS, TIMED_EPOCHS, STARTS = [0.1, 0.2, 0.3, 0.4], 10, 3, 3
GIB = 1024**3
REFERENCE = Path(__file__).with_name("reference.py")


def run_sweep(spec, store):
    """Seconds from the command to its exit, and the peak memory of all its processes: proportional, and resident."""
    peak_pss = peak_rss = 0
    started = time.perf_counter()
    with subprocess.Popen(rsic_command("run", spec, "--store", store), stdout=sys.stderr) as sweep:
        root = psutil.Process(sweep.pid)
        while sweep.poll() is None:
            with suppress(psutil.Error):
                memory = [process.memory_full_info() for process in [root, *root.children(recursive=True)]]
                peak_pss = max(peak_pss, sum(getattr(info, "pss", info.rss) for info in memory))
                peak_rss = max(peak_rss, sum(info.rss for info in memory))
            with suppress(subprocess.TimeoutExpired):
                sweep.wait(2)
    if sweep.returncode:
        sys.exit("The sweep failed.")
    return time.perf_counter() - started, peak_pss / GIB, peak_rss / GIB


def time_start(spec, store):
    """Median seconds of importing torch and ray, and from the command until its first epoch begins."""
    imports, starts = [], []
    for seed in range(1, STARTS + 1):
        with (clock := Clock()).timing("import"):
            subprocess.check_call([sys.executable, "-c", "import torch, ray"])
        imports.append(clock["import"])
        known, started = set(store.glob("trials/*/trial.json")), time.time()
        # An epoch is seen when it is stored, so a short one is run, and its length taken off.
        short = rsic_command(
            "run", spec, "--store", store, "--set=name=start", "--set=preset=small", f"--set=seed={seed}"
        )
        with subprocess.Popen(short, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while not (new := set(store.glob("trials/*/trial.json")) - known):
                if run.poll() is not None:
                    sys.exit("The run ended before its first epoch.")
                time.sleep(0.1)
            starts.append(
                min(f.stat().st_mtime - json.loads(f.read_text())["history"][0]["seconds"] for f in new) - started
            )
            run.send_signal(signal.SIGINT)
    return statistics.median(imports), statistics.median(starts)


def run_script(script, dataset, *options, epochs=TIMED_EPOCHS):
    arguments = [sys.executable, script, dataset, "--epochs", str(epochs), *options]
    return json.loads(subprocess.check_output(arguments, env=os.environ | {"OMP_NUM_THREADS": str(CORES)}))


def plan_of(spec, store, settings=None):
    from rsic.progress import Progress
    from rsic.spec.loading import load_spec
    from rsic.store import open_store
    from rsic.sweep.planning import make_plan

    return make_plan(load_spec(spec, settings), open_store(store), Progress())


def time_epoch(spec, store, threads, settings, epochs=TIMED_EPOCHS):
    """A new trial's mean seconds for an epoch, with validation and storing; and an epoch's operations."""
    import numpy as np
    import torch

    from rsic.device import Hardware
    from rsic.training.batching import TrainingCaptions
    from rsic.training.jobs import Training
    from tests.benchmarks.operations import lstm_operations

    # tce skips words as it learns them, which would inflate the share.
    plan = plan_of(spec, store, settings | {"loss": "pce", "gamma": "default"})
    task, clock = replace(plan.tasks[0], key=uuid.uuid4().hex), Clock()
    hardware = Hardware.granted(threads, torch.cuda.is_available())
    job = Training(replace(plan.training_data, held_out={}), task)
    trial = job.resume(hardware)
    with clock.timing("epochs"):
        for _ in range(epochs):
            job.step(hardware)
    for file in plan.store.files(folder := job.record.file("")):
        plan.store.delete(folder + file)

    operations, config, vocabulary = 0, task.config, plan.splits["train"].vocabulary(task.config.min_word_count)
    for name, by in (("train", config.batch_by), ("val", "image")):
        texts = plan.splits[name].captions
        captions = TrainingCaptions(texts, torch.zeros(len(texts)), vocabulary, config.max_words)
        batches = captions.shuffled(config.batch_size, np.random.default_rng(0), by)
        operations += lstm_operations(trial.model, batches, learns=name == "train")
    return clock["epochs"] / epochs, operations


def prepare(dataset):
    """Downloads the backbone, so that neither side is timed on that. Gives extraction's operations, and `has_bf16`."""
    import timm
    import torch

    from rsic.data.loading import read_dataset
    from rsic.device import choose_device, has_bf16
    from tests.benchmarks.operations import counting

    with torch.no_grad(), counting(network := timm.create_model("resnet18", pretrained=True, num_classes=0)) as count:
        network.eval()(torch.zeros(1, 3, 224, 224))
    return count["operations"] * len(read_dataset(dataset).images), has_bf16(choose_device())


def gradient_gap(spec, store):
    """The largest difference from the script's gradients, for the same weights and one real batch of 64 captions."""
    import numpy as np
    import torch

    from rsic.training.batching import TrainingCaptions
    from rsic.training.loop import batch_loss, build_loss, build_model
    from rsic.vision.features import open_features
    from tests.benchmarks import reference
    from tests.plain import as_torch_lstm, padded

    plan = plan_of(spec, store)
    task, train = plan.tasks[0], plan.splits["train"]
    features = torch.as_tensor(open_features(plan.store, task.features["pooled"])[train.rows])
    vocabulary = train.vocabulary(1)
    batch = next(TrainingCaptions(train.captions, features, vocabulary, 30).shuffled(64, np.random.default_rng(0)))
    ours = build_model(task.model, task.config, {"pooled": features.shape[1]}, len(vocabulary))
    batch_loss(ours, build_loss(task.loss, task.config), batch).backward()

    plain = reference.Decoder(features.shape[1], len(vocabulary))
    plain.load_state_dict(as_torch_lstm(ours.state_dict()))
    inputs, targets, real = padded(batch)
    logits, _ = plain(batch.features[batch.image_of], inputs)
    reference.caption_loss(logits, targets.masked_fill(~real, reference.IGNORED), task.config.gamma).backward()
    gradients = as_torch_lstm({name: p.grad for name, p in ours.named_parameters()})
    return max((gradients[name] - parameter.grad).abs().max().item() for name, parameter in plain.named_parameters())


def measure(dataset, script, rates):
    """The rows, and further figures by name."""
    ((extracting, has_bf16),), name = apart((prepare, dataset)), Path(script).name
    with tempfile.TemporaryDirectory() as scratch:
        spec, store = Path(scratch, "bench.yaml"), Path(scratch, "store")
        settings = {"dataset": dataset, "loss": "tce", "gamma": GAMMAS, "epochs": EPOCHS, "early_stopping": "none"}
        spec.write_text(json.dumps(settings))
        # A shared machine's speed drifts, so the script runs before rsic and after it.
        scripts = [run_script(script, dataset)]
        rates.measure()
        sweep, memory, resident = run_sweep(spec, store)
        per_operation = rates.share(1, 1)
        stages = json.loads((store / "runs/bench/results.json").read_text())["seconds"]

        epochs, variants = {}, {"LSTM epoch": {}, "LSTM epoch, batch_by: image": {"batch_by": "image"}}
        for work, changes in (variants | ({"LSTM epoch, bf16": {"precision": "bf16"}} if has_bf16 else {})).items():
            ((seconds, operations),) = apart((time_epoch, spec, store, CORES, changes))
            epochs[work] = seconds, rates.share(operations, seconds)
        each = apart(*[(time_epoch, spec, store, 1, {}, 2)] * min(CORES, len(GAMMAS)))
        seconds, operations = statistics.fmean(seconds for seconds, _ in each) / len(each), each[0][1]
        epochs[f"LSTM epoch, {len(each)} trials on a core each"] = seconds, rates.share(operations, seconds)
        scripts += [run_script(script, dataset)]

        figures = {f"the sweep's {stage}, s": spent for stage, spent in stages.items()}
        figures |= {"its peak memory with shared pages once, GiB": memory, "its resident sets' sum, GiB": resident}
        figures["the same sweep again, s"] = run_sweep(spec, store)[0]
        imports, start = time_start(spec, store)
        (figures["the largest difference from the reference's gradients"],) = apart((gradient_gap, spec, store))

    epoch, extraction = (
        statistics.fmean(run[key] for run in scripts) for key in ("seconds_per_epoch", "extract_seconds")
    )
    whole, trained = extraction + epoch * EPOCHS * len(GAMMAS), operations * EPOCHS * len(GAMMAS)
    rows = [Row("extraction", stages["features"], name, extraction, per_operation * extracting / stages["features"])]
    rows += [Row(work, seconds, name, epoch, share) for work, (seconds, share) in epochs.items()]
    rows += [Row("sweep of 4 gammas x 10 epochs", sweep, name, whole, per_operation * (extracting + trained) / sweep)]
    return [*rows, Row("command to first epoch", start, "import torch, ray", imports)], figures
