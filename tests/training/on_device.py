"""Checks for a GPU machine that has only torch and timm: `python -m unittest tests.training.on_device`."""

import unittest
from dataclasses import replace

import numpy as np
import torch

from rsic.device import choose_device
from rsic.models.base import Model, ModelSizes
from rsic.models.lstm import Lstm
from rsic.training.adam import Adam
from rsic.training.batching import TrainingCaptions
from rsic.training.inputs import Inputs
from rsic.training.losses import positive_cross_entropy
from rsic.training.teacher_forcing import batch_loss
from tests.benchmarks.gpu import FEATURES, config_of, made_up, run_trials


def model_and_batches(device):
    features, train, _ = made_up(16)
    vocabulary, inputs = train.vocabulary(1), Inputs({"pooled": features}, np.array(train.rows), device)
    torch.manual_seed(0)
    batches = TrainingCaptions(train.captions, inputs, vocabulary, 30).shuffled(20, np.random.default_rng(0), "image")
    return Lstm(ModelSizes(FEATURES, len(vocabulary), 24, 32)).to(device), batches


class OnDevice(unittest.TestCase):
    def test_the_fast_path_has_the_gradients_of_plain_steps_on_the_cpu(self):
        found = []
        for device, forward in ((choose_device(), Lstm.forward), (torch.device("cpu"), Model.forward)):
            model, (batch, *_) = model_and_batches(device)
            loss = positive_cross_entropy(forward(model, batch).logits, batch.targets).mean()
            found.append(torch.autograd.grad(loss, list(model.parameters())))
        torch.testing.assert_close(*found, check_device=False)

    def test_a_trial_repeats_and_learns_alike_in_bf16(self):
        config = config_of(epochs=2, hidden_size=32, embedding_size=24, learning_rate=0.01)
        first, again, narrow = run_trials([config, config, replace(config, precision="bf16")], 16)
        self.assertEqual(first, again)
        self.assertLess(first[1], first[0])
        torch.testing.assert_close(narrow, first, rtol=0.02, atol=0)

    @unittest.skipUnless(torch.cuda.is_available(), "no GPU")
    def test_the_host_waits_in_no_step_after_the_first(self):
        model, batches = model_and_batches(choose_device())
        optimizer = Adam(model.parameters())
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        for batch in batches:
            optimizer.descend(batch_loss(model, positive_cross_entropy, batch), 1e-3)
            torch.cuda.set_sync_debug_mode("error")
