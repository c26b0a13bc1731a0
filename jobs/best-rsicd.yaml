# The winner of jobs/best-rsicd-search.yaml, fitted on RSICD's whole training split.
# Nothing is left to choose, so both held-out splits are results: val is the 1,094 images, and test the 1,093.
name: best-rsicd
dataset: data/rsicd
model: consensus
backbone: facebook/dinov2-small+resnet18
kernel_scale: 0.618
ridge: 0.09
