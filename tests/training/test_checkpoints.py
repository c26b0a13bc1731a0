import copy

import torch
from torch import nn

from rsic.training.checkpoints import Adam


def test_weights_and_state_equal_those_of_torchs_adam():
    torch.manual_seed(0)
    ours = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
    theirs = copy.deepcopy(ours)
    our_adam, their_adam = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters())
    for step, values in enumerate(torch.randn(6, 4, 3), 1):
        layers = 1 if step % 2 else 2  # so the second often has no gradient
        our_adam.descend(nn.Sequential(*ours[:layers])(values).square().sum(), rate=step / 100)
        their_adam.param_groups[0]["lr"] = step / 100
        their_adam.zero_grad()
        nn.Sequential(*theirs[:layers])(values).square().sum().backward()
        their_adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(our_adam.state_dict()["state"], their_adam.state_dict()["state"])
