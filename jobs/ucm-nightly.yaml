# The benchmark for `rsic nightly`. With five seeds, the significance test can separate a regression from seed noise.
name: ucm-nightly
dataset: data/ucm
preset: small
model: lstm
loss: [pce, tce]
seed: [0, 1, 2, 3, 4]
early_stopping: none
test: false
meteor: false
spice: false
