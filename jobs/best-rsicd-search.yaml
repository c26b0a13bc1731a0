# The kernel of jobs/best-rsicd.yaml, chosen on a tenth of its training split: both held-out splits stay unseen.
name: best-rsicd-search
dataset: data/rsicd
validate_on: train
model: consensus
backbone: facebook/dinov2-small+resnet18
kernel_scale: {loguniform: [0.3, 5]}
ridge: {loguniform: [0.03, 3]}
budget: {trials: 10}
test: false
