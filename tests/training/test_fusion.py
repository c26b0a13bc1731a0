"""A fused trial's result is that of training alone."""

import re
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rsic
from rsic.admin.gpu_check import toy_config, toy_trainer
from rsic.decoding.search import greedy
from rsic.jobs import Executor
from rsic.models import onednn
from rsic.models.lstm import Lstm
from rsic.models.stacked_lstm import StackedLstm
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.training.fusion import FusedTrainer, LstmTrial, fused_epoch
from rsic.training.groups import TrainingGroup
from rsic.training.loop import batch_loss
from rsic.training.records import TrialRecord
from tests.benchmarks.fusion import operations_in_a_step
from tests.helpers import CPU, OWN, finished_run, tiny_spec
from tests.models.test_lstm import IMAGES, SIZES, TOKENIZER, build

MEMBERS = [
    {"loss": "pce", "learning_rate": 0.02},
    {"loss": "nce", "learning_rate": 0.05, "optimizer": "sgd", "weight_decay": 0.1},
    {"loss": "pnce", "learning_rate": 0.01, "optimizer": "adamw", "weight_decay": 0.5, "grad_clip": 0.1},
    {"loss": "tce", "gamma": 0.9, "learning_rate": 0.03, "lr_schedule": "cosine", "warmup_epochs": 1},
    {"loss": "tce", "gamma": 0.3, "learning_rate": 0.03, "label_smoothing": 0.2},
    {"loss": f"{OWN}:noisy", "loss_args": {"share": 1.0}, "learning_rate": 0.02},
    {"loss": f"{OWN}:noisy", "loss_args": {"share": 0.5}, "learning_rate": 0.02},
]


def trainers(members=MEMBERS, **shared):
    return [toy_trainer(toy_config("lstm", epochs=6, **each, **shared), torch.device("cpu"))[0] for each in members]


@pytest.fixture(params=["torch", "onednn"])
def products(request, monkeypatch):
    monkeypatch.setattr(onednn, "MKL_IS_SLOW", request.param == "onednn")
    monkeypatch.setattr(onednn, "MIN_MULTIPLICATIONS", 1)


@given(IMAGES, st.integers(0, 1000))
def test_logits_gradients_and_captions_are_those_of_each_model_alone(images, seed):
    _, batch = build(images, torch.float64)
    torch.manual_seed(seed)
    models = [Lstm(SIZES).double() for _ in range(3)]
    weights = torch.randn(3, len(batch.targets), len(TOKENIZER)) * (torch.rand(3, len(batch.targets), 1) < 0.3)
    rows, expected = torch.arange(len(images)), []
    for model, own in zip(models, weights, strict=True):
        model.output.weight.data *= 20  # so that captions differ, and end at different steps
        ((logits := model(batch).logits) * own).sum().backward()
        captions = greedy(model, model.encode(batch.features), rows, TOKENIZER, 7)
        expected.append((logits, [each.grad for each in model.parameters()], captions))
        model.zero_grad()
    stack = StackedLstm(models)
    ((logits := stack(batch)) * weights).sum().backward()
    stack.hand_out_gradients()
    gradients = [[each.grad for each in model.parameters()] for model in models]
    found = list(zip(logits, gradients, stack.greedy(batch.features, TOKENIZER, 7), strict=True))
    torch.testing.assert_close(found, expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_each_built_in_loss_has_the_gradients_of_training_alone(products, precision, tolerance):
    alone, fused = (trainers(MEMBERS[:5], precision=precision) for _ in range(2))
    batch = next(alone[0].stage.batches(np.random.default_rng(0)))
    FusedTrainer(fused).backward(batch, [each.stage.loss for each in fused])
    for single, member in zip(alone, fused, strict=True):
        batch_loss(single.model, single.stage.loss, batch, precision).backward()
        for expected, found in zip(single.model.parameters(), member.model.parameters(), strict=True):
            assert (found.grad - expected.grad).norm() <= tolerance * expected.grad.norm()


@pytest.mark.parametrize("products", ["onednn"], indirect=True)
def test_onednn_runs_no_product_in_its_slow_reference_kernel(products, capfd):
    fused = FusedTrainer(trainers(MEMBERS[:3]))
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        fused.epoch(1)
    kernels = set(re.findall(r"exec,cpu,(?:inner_product|matmul),([^,]+)", capfd.readouterr().out))
    assert kernels and not [name for name in kernels if name.startswith("ref")]


@pytest.mark.parametrize("room", [1, 3, 99])
def test_curves_and_weights_are_those_of_training_alone(products, room):
    alone, fused = trainers(), trainers()
    for epoch in range(1, 7):
        with patch("rsic.training.fusion._most_that_fit", return_value=room):
            found = fused_epoch(fused, epoch)
        expected = [t.train_epoch(epoch) | {"val_loss": t.validation_loss(), "val_cider": t.validate()} for t in alone]
        assert found == [pytest.approx(measures, rel=1e-3) for measures in expected]
    assert len({measures["val_loss"] for measures in found}) == len(MEMBERS)
    for single, member in zip(alone, fused, strict=True):
        torch.testing.assert_close(member.model.state_dict(), single.model.state_dict(), atol=1e-3, rtol=0)


def test_a_member_adds_few_operations():
    one, two, many = (
        operations_in_a_step(trainers([MEMBERS[3]] * size, batch_size=2), batches=1) * size for size in (1, 2, 16)
    )
    assert (many - two) / 14 <= 12 and two < 1.3 * one


def histories(results):
    trials = results["trials"]
    return {
        t["id"]: [pytest.approx(e[k], rel=1e-3) for e in t["history"] for k in ("loss", "val_loss")] for t in trials
    }


@pytest.fixture
def group_sizes():
    """Those of the fused epochs so far."""
    with patch.object(LstmTrial, "train_fused", wraps=LstmTrial.train_fused) as spy:
        yield lambda: [len(call.args[0]) for call in spy.call_args_list]


@pytest.mark.parametrize(("fault", "said"), [("nan", "the loss is nan"), ("raise", "planted")])
def test_a_failure_stays_its_own(own_scenes, tmp_path, group_sizes, fault, said):
    spec = tiny_spec(own_scenes, loss=["pce", "nce"], early_stopping="none")
    alone = finished_run(spec | {"trials_per_group": 1}, tmp_path / "alone")
    assert group_sizes() == []
    spec |= {"loss": ["pce", f"{OWN}:unsound", "nce"], "loss_args": {"fault": fault}}
    fused = finished_run(spec, tmp_path / "fused")
    (failed,) = (trial for trial in fused["trials"] if trial["status"] == "failed")
    assert said in failed["error"] and group_sizes() == [3, 2, 2]
    assert histories(fused) == histories(alone) | {failed["id"]: []}


def test_a_group_that_cannot_be_fused_trains_its_members_in_turn(own_scenes, tmp_path, caplog):
    spec = tiny_spec(own_scenes, loss=["pce", "nce"], early_stopping="none")
    alone = finished_run(spec | {"trials_per_group": 1}, tmp_path / "alone")
    with patch.object(FusedTrainer, "validate", side_effect=torch.OutOfMemoryError("no room")) as fault:
        fused = finished_run(spec, tmp_path / "fused")
    assert histories(fused) == histories(alone) and fault.call_count == 1
    assert "2 trials cannot be fused" in caplog.text and "no room" in caplog.text


def test_members_stop_early_and_resume_alone_or_in_another_group(scenes, tmp_path, group_sizes):
    spec = tiny_spec(
        scenes, learning_rate=[1e-6, 2e-6, 3e-6, 0.01, 0.011, 0.012], epochs=4, grace_epochs=2, batch_size=64
    )
    stopped = finished_run(spec, store := tmp_path / "fused")
    by_rate = sorted(stopped["trials"], key=lambda trial: trial["config"]["learning_rate"])
    assert [(t["status"], t["epochs"]) for t in by_rate] == [("stopped", 2)] * 3 + [("complete", 4)] * 3
    assert rsic.train(spec | {"learning_rate": 1e-6}, store)["epochs"] == 4
    resumed = finished_run(spec := spec | {"early_stopping": "none"}, store)
    assert group_sizes() == [6, 6, 3, 3, 2, 2]
    assert histories(resumed) == histories(finished_run(spec | {"trials_per_group": 1}, tmp_path / "alone"))


def test_members_that_a_dead_process_left_at_different_epochs_meet_again(own_scenes, tmp_path, group_sizes):
    spec = load_spec(tiny_spec(own_scenes, loss=["pce", "nce", "pnce"]))
    plan = make_plan(spec, open_store(tmp_path), Progress())
    for job in plan.feature_jobs():
        Executor(Progress(), CPU).run(job)
    TrainingGroup(plan.training_data, plan.tasks[:1], [0]).step(CPU)
    group = TrainingGroup(plan.training_data, plan.tasks, [0, 0, 0])
    assert [[outcome.result.epochs for outcome in group.step(CPU).values()] for _ in range(3)] == [
        [n] * 3 for n in (1, 2, 3)
    ]
    assert group_sizes() == [2, 3, 3] and not group.members
    assert all(plan.training_data.captioning(t, TrialRecord.read(plan.store, t.key)).stored() for t in plan.tasks)
