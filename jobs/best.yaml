# The best captioner that we found for UCM-captions: the winner of jobs/best-search.yaml. See docs/results.md.
name: best
dataset: data/ucm
model: consensus
backbone: facebook/dinov2-small+resnet18
views: 4
kernel_scale: 1.76
ridge: 0.0393
