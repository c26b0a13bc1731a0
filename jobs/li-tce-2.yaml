# Li et al., table II: three losses.
# For all three of their datasets, pass --set "dataset=[data/ucm, data/sydney, data/rsicd]".
name: li-tce-2
dataset: data/ucm
backbone: googlenet
loss: [pce, nce, pnce]
early_stopping: none
