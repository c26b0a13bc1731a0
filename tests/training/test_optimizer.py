import pytest
import torch
from torch.optim.lr_scheduler import ConstantLR, CosineAnnealingLR, LinearLR

from rsic.admin.gpu_check import toy_config, toy_trainer
from rsic.training.optimizer import learning_rate_at, load_checkpoint, save_checkpoint
from tests.helpers import finished_run, tiny_spec

CPU = torch.device("cpu")
SCHEDULERS = {
    "constant": lambda optimizer, steps: ConstantLR(optimizer, 1),
    "linear": lambda optimizer, steps: LinearLR(optimizer, 1, 0, steps),
    "cosine": CosineAnnealingLR,
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_after_the_warm_up_a_schedule_gives_the_rates_of_torchs_scheduler(name):
    config = toy_config("lstm", lr_schedule=name, epochs=4, warmup_epochs=1, learning_rate=0.5)
    scheduler = SCHEDULERS[name](optimizer := torch.optim.SGD([torch.zeros(1)], 0.5), 15)
    expected = [0.1, 0.2, 0.3, 0.4, 0.5]
    for _ in range(15):
        expected += scheduler.get_last_lr()
        optimizer.step(), scheduler.step()
    assert [learning_rate_at(config, step, 5) for step in range(1, 21)] == pytest.approx(expected)


def weights_of(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()


def test_a_step_of_sgd_is_the_clipped_gradient_plus_the_weight_decay():
    config = toy_config("lstm", optimizer="sgd", grad_clip=0.01, weight_decay=0.1, learning_rate=0.5)
    trainer, _ = toy_trainer(config, CPU)
    before = weights_of(trainer)
    trainer.train_epoch(1)
    gradient = (before - weights_of(trainer)) / 0.5 - 0.1 * before
    assert float(gradient.norm()) == pytest.approx(0.01, rel=1e-3)


def test_adamw_decays_the_weights_apart_from_the_gradient():
    plain, decayed = (toy_trainer(toy_config("lstm", optimizer="adamw", weight_decay=d), CPU)[0] for d in (0, 50))
    before = weights_of(plain)
    plain.train_epoch(1), decayed.train_epoch(1)
    torch.testing.assert_close(weights_of(plain) - weights_of(decayed), 1e-3 * 50 * before)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_each_optimizer_resumes_exactly(name):
    unbroken, resumed = (toy_trainer(toy_config("lstm", optimizer=name, lr_schedule="cosine"), CPU)[0] for _ in "ab")
    unbroken.train_epoch(1)
    load_checkpoint(resumed.model, resumed.optimizer, save_checkpoint(unbroken.model, unbroken.optimizer))
    unbroken.train_epoch(2), resumed.train_epoch(2)
    assert torch.equal(weights_of(unbroken), weights_of(resumed))


def test_patience_completes_a_trial_and_a_rerun_trains_nothing(twenty_scenes, tmp_path):
    spec = tiny_spec(twenty_scenes, epochs=50, patience=2)
    (trial,) = (results := finished_run(spec, tmp_path))["trials"]
    assert trial["status"] == results["status"] == "complete" and trial["epochs"] == trial["best_epoch"] + 2 < 50
    assert finished_run(spec, tmp_path)["trials"] == [trial]
