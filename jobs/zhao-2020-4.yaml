# Zhao et al., table 4: V against V and T, with no beam.
name: zhao-2020-4
dataset: data/coco
bottom_up: data/coco/bottom-up
max_words: 16
model: [transformer, retrieval]
backbone: bottom-up
scst: beam
beam_width: 1
early_stopping: none
