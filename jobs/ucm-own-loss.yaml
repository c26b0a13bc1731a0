# Compares a custom loss, defined in examples/focal_loss.py, with pce and tce.
name: ucm-own-loss
dataset: data/ucm
loss: [pce, tce, examples/focal_loss.py:focal]
gamma: 0.1
loss_args:
  focus: [1, 2]
