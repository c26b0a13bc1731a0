# Li et al., table III: five margins.
# For the other two datasets, pass --set dataset=data/sydney --set name=li-tce-3-sydney, and the same with rsicd.
name: li-tce-3
dataset: data/ucm
backbone: googlenet
loss: tce
gamma: [0, 0.1, 0.2, 0.3, 0.4]
early_stopping: none
