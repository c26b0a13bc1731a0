# The hyperparameter search that found the settings of jobs/best-rsicd.yaml.
# It validates on a tenth of the training split, and uses neither RSICD val nor RSICD test.
name: best-rsicd-search
dataset: data/rsicd
validate_on: train
model: consensus
backbone: facebook/dinov2-small+resnet18
kernel_scale: {loguniform: [0.3, 5]}
ridge: {loguniform: [0.03, 3]}
budget: {trials: 12}
test: false
