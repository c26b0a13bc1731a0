# Li et al., table III: five values of gamma, the margin of the tce loss.
# To run it on all three of their datasets, pass --set "dataset=[data/ucm, data/sydney, data/rsicd]".
name: li-tce-3
dataset: data/ucm
backbone: googlenet
loss: tce
gamma: [0, 0.1, 0.2, 0.3, 0.4]
early_stopping: none
