# Zhao et al., table 1: the full model, after cross-entropy training and after SCST.
name: zhao-2020-1
dataset: data/coco
bottom_up: data/coco/bottom-up
max_words: 16
model: retrieval
backbone: bottom-up
scst: beam
