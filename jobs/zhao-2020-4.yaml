# Zhao et al., table 4: the image alone (V) compared with the image and retrieved captions (V and T), decoded greedily.
name: zhao-2020-4
dataset: data/coco
bottom_up: data/coco/bottom-up
max_words: 16
model: [transformer, retrieval]
backbone: bottom-up
scst: beam
beam_width: 1
early_stopping: none
