# Is truncated cross entropy (tce) better than ordinary cross entropy (pce) on UCM-captions, with either backbone?
name: ucm-tce
dataset: data/ucm
model: lstm
backbone: [resnet18, resnet50]
loss: [pce, tce]
gamma: [0.1, 0.2]
seed: [0, 1, 2]
epochs: 50
early_stopping: asha
