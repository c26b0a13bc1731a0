# A loss from a file of its own, beside the paper's.
name: ucm-own-loss
dataset: data/ucm
loss: [pce, tce, examples/focal_loss.py:focal]
gamma: 0.1
loss_args:
  focus: [1, 2]
