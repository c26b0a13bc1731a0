# The hyperparameter search that found the settings of jobs/best.yaml. It compares four kinds of features:
# ResNet18, DINOv2, both concatenated, and both concatenated with four views.
name: best-search
dataset: data/ucm
model: consensus
backbone: [resnet18, facebook/dinov2-small, facebook/dinov2-small+resnet18]
views: [1, 4]
exclude:
  - {backbone: [resnet18, facebook/dinov2-small], views: 4}
kernel_scale: {loguniform: [0.3, 5]}
ridge: {loguniform: [0.01, 3]}
folds: 8
budget: {trials: 64}
test: false
