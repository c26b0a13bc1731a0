# Is tce better than pce by more than noise? The gamma is the one that validation picks in jobs/ucm-reproduce.yaml.
name: ucm-reproduce-seeds
dataset: data/ucm
loss: [pce, tce]
gamma: 0.1
seed: [0, 1, 2]
early_stopping: none
