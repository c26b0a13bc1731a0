# Zhao et al., table 3: the plug-in after SCST. In the same store, it reuses the trials of table 2 as its first stages.
name: zhao-2020-3
dataset: data/coco
bottom_up: data/coco/bottom-up
max_words: 16
model: updown
plugin: [none, v, vt]
backbone: [resnet101, bottom-up]
scst: beam
early_stopping: none
