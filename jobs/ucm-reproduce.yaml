# Li et al.'s tables II and III on UCM-captions, with ResNet18 instead of GoogLeNet.
name: ucm-reproduce
dataset: data/ucm
loss: [pce, nce, pnce, tce]
gamma: [0, 0.1, 0.2, 0.3, 0.4]
early_stopping: none
