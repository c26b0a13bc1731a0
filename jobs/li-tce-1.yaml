# Li et al., table I: four backbones.
name: li-tce-1
dataset: data/ucm
backbone: [alexnet, vgg16, resnet18, googlenet]
early_stopping: none
