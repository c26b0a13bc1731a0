# Li et al., table II: three losses.
# For the other two datasets, pass --set dataset=data/sydney --set name=li-tce-2-sydney, and the same with rsicd.
name: li-tce-2
dataset: data/ucm
backbone: googlenet
loss: [pce, nce, pnce]
early_stopping: none
