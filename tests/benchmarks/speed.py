"""rsic beside the plain script, in turn, on the same images and threads. Run it on an idle machine."""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

GAMMAS, EPOCHS, TIMED_EPOCHS = [0.1, 0.2, 0.3, 0.4], 10, 3
GIB = 1024**3


def run_sweep(spec, store):
    """Seconds from the command to its exit, and the peak memory of all its processes: proportional, and resident."""
    peak_pss = peak_rss = 0
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "rsic", "run", spec, "--store", store], stdout=sys.stderr) as sweep:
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


def run_script(script, dataset, threads):
    command = [sys.executable, script, dataset, "--loss", "tce", "--gamma", "0.1", "--epochs", str(TIMED_EPOCHS)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}))


def time_epoch(plan, device, precision):
    """A new trial's mean seconds for an epoch: training, validation and storing."""
    from rsic.training.trial import Trial

    task = plan.tasks[0]
    task = replace(task, key=f"timed-{precision}", config=replace(task.config, precision=precision))
    trial = Trial(plan.store, task, plan.splits, device)
    started = time.perf_counter()
    for _ in range(TIMED_EPOCHS):
        trial.advance()
    return (time.perf_counter() - started) / TIMED_EPOCHS


def gradient_gap(plan, script):
    """The largest difference from the script's gradients, for the same weights and one real batch of 64 captions."""
    import numpy as np
    import torch

    from rsic.training.batching import TrainingCaptions
    from rsic.training.building import build_loss, build_model
    from rsic.training.teacher_forcing import batch_loss
    from rsic.vision.features import open_features
    from tests.plain import as_torch_lstm, padded

    task, train, theirs = plan.tasks[0], plan.splits["train"], runpy.run_path(script)
    features = torch.as_tensor(open_features(plan.store, task.features["pooled"])[train.rows])
    vocabulary = train.vocabulary(1)
    batch = next(TrainingCaptions(train.captions, features, vocabulary, 30).shuffled(64, np.random.default_rng(0)))
    ours = build_model(task.model, task.config, {"pooled": features.shape[1]}, len(vocabulary))
    batch_loss(ours, build_loss(task.loss, task.config), batch).backward()

    plain = theirs["Captioner"](features.shape[1], len(vocabulary))
    plain.load_state_dict(as_torch_lstm(ours.state_dict(), embedding="embed", output="out"))
    inputs, targets, real = padded(batch)
    logits, _ = plain(batch.features[batch.image_of], inputs)
    (theirs["word_losses"](logits[real], targets[real], "tce", task.config.gamma).sum() / 64).backward()
    gradients = as_torch_lstm({name: p.grad for name, p in ours.named_parameters()}, embedding="embed", output="out")
    return max((gradients[name] - parameter.grad).abs().max().item() for name, parameter in plain.named_parameters())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("script")
    args = parser.parse_args()
    for path in (args.dataset, args.script):
        if not Path(path).exists():
            parser.error(f"{path} does not exist. Pass DATASET=FOLDER and BASELINE=FILE to make.")
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Neither side is timed on the download.
    subprocess.check_call([sys.executable, "-c", "import timm; timm.create_model('resnet18', pretrained=True)"])

    with tempfile.TemporaryDirectory() as scratch:
        spec, store = Path(scratch, "bench.yaml"), Path(scratch, "store")
        settings = {"dataset": args.dataset, "loss": "tce", "gamma": GAMMAS, "epochs": EPOCHS, "early_stopping": "none"}
        spec.write_text(json.dumps(settings))
        # A shared machine's speed drifts, so the script runs before rsic and after it.
        before = run_script(args.script, args.dataset, threads)
        sweep, pss, rss = run_sweep(spec, store)
        stages = json.loads((store / "runs/bench/results.json").read_text())["seconds"]
        rerun, _, _ = run_sweep(spec, store)

        # Imported only now: a torch in this process would take a share of the sweep's shared pages.
        from rsic.hardware import has_bf16
        from rsic.pipeline.worker import claim_device
        from rsic.spec_file import load_spec
        from rsic.store import open_store
        from rsic.sweep.plan import make_plan
        from rsic.sweep.progress import Progress

        device = claim_device(threads, has_gpu=True)  # as a trial's worker does
        plan = make_plan(load_spec(spec), open_store(store), Progress())
        fp32 = time_epoch(plan, device, "fp32")
        bf16 = time_epoch(plan, device, "bf16") if has_bf16() else None
        gap = gradient_gap(plan, args.script)

    scripts = before, run_script(args.script, args.dataset, threads)
    epochs, extractions = ([run[key] for run in scripts] for key in ("seconds_per_epoch", "extract_seconds"))
    epoch, extraction = statistics.fmean(epochs), statistics.fmean(extractions)
    table = Table("work", "script", "rsic", "ratio", "target", title=f"{device.type}, {threads} threads")
    for work, plain, ours, target in [
        ("epoch with validation, fp32", epoch, fp32, 3),
        ("epoch with validation, bf16", epoch, bf16, None),
        ("extraction, workers' start included", extraction, stages["features"], 1.5),
        ("4 gammas x 10 epochs, images to scores", extraction + epoch * EPOCHS * len(GAMMAS), sweep, 3.5),
    ]:
        measured = (f"{ours:.1f} s", f"{plain / ours:.2f}x") if ours else ("no bf16 here", "")
        table.add_row(work, f"{plain:.1f} s", *measured, f"{target}x" if target else "")
    table.add_row("its peak memory, shared pages once", "", f"{pss:.2f} GiB", "", "4 GiB")
    table.add_row("its peak memory, sum of resident sets", "", f"{rss:.2f} GiB")
    table.add_row("the same sweep again", "", f"{rerun:.1f} s")
    table.add_row("largest gradient difference", "", f"{gap:.1e}", "", "1e-4")
    Console(width=110).print(table)
    print("The sweep's stages:", ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in stages.items()))
    print("The script's two runs: epoch {:.1f}, {:.1f} s; extraction {:.1f}, {:.1f} s".format(*epochs, *extractions))


if __name__ == "__main__":
    main()
