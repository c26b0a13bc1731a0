# Is tce significantly better than pce? This gamma has the best validation CIDEr in jobs/ucm-reproduce.yaml.
name: ucm-reproduce-seeds
dataset: data/ucm
loss: [pce, tce]
gamma: 0.1
seed: [0, 1, 2]
early_stopping: none
