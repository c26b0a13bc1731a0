# The best configuration of jobs/best-rsicd-search.yaml, fitted on RSICD's entire training split.
# This job selects nothing, so you can report both held-out splits: val (1,094 images) and test (1,093 images).
name: best-rsicd
dataset: data/rsicd
model: consensus
backbone: facebook/dinov2-small+resnet18
kernel_scale: 0.618
ridge: 0.09
