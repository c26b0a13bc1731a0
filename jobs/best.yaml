# rsic's best captioner for UCM-captions: the best configuration of jobs/best-search.yaml. See docs/results.md.
name: best
dataset: data/ucm
model: consensus
backbone: facebook/dinov2-small+resnet18
views: 4
kernel_scale: 1.76
ridge: 0.0393
