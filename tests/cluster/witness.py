"""A backbone and a loss that record each shard and epoch, and pause wherever a test has set a trap."""

import json
import os
import sys
import time
import uuid

import torch
import torch.nn.functional as F
from torch import nn

from rsic.store import open_store


class Seen(nn.Module):
    def forward(self, images):
        if len(images) > 1:
            _step("shard")
        return images


def backbone(pretrained):
    network = nn.Sequential(Seen(), nn.Conv2d(3, 24, 5, stride=2), nn.ReLU())
    network.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5, 0.5, 0.5), "std": (0.1, 0.1, 0.1)}
    return network


def loss(logits, targets, smoothing):
    """With one batch to an epoch. At a smoothing of 1 it learns nothing."""
    _step("epoch", smoothing=smoothing)
    return F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing) * (smoothing < 1)


def _step(kind, **details):
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and (context := ray.get_runtime_context()).get_actor_id()):
        return
    notes, name = open_store(os.environ.get("WITNESS", "s3://rsic/witness")), uuid.uuid4().hex
    step = details | {"node": context.get_node_id(), "pid": os.getpid(), "gpus": ray.get_gpu_ids()}
    step |= {"resources": context.get_assigned_resources(), "threads": torch.get_num_threads()}
    notes.write_json(f"{kind}/{name}", step)
    for trap in notes.names(f"traps/{kind}"):
        if len(notes.names(kind)) >= int(trap):
            notes.write(f"caught/{kind}/{trap}/{name}", json.dumps(step).encode())
            while notes.exists(f"traps/{kind}/{trap}"):
                time.sleep(0.5)
