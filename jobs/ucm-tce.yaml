# Does truncated cross entropy beat the ordinary one on UCM-captions, on either backbone?
name: ucm-tce
dataset: data/ucm
model: lstm
backbone: [resnet18, resnet50]
loss: [pce, tce]
gamma: [0.1, 0.2]
seed: [0, 1, 2]
epochs: 50
early_stopping: asha
