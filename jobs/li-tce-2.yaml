# Li et al., table II: three losses.
# To run it on all three of their datasets, pass --set "dataset=[data/ucm, data/sydney, data/rsicd]".
name: li-tce-2
dataset: data/ucm
backbone: googlenet
loss: [pce, nce, pnce]
early_stopping: none
