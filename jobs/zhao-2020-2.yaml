# Zhao et al., table 2: the plug-in on three decoders.
name: zhao-2020-2
dataset: data/coco
bottom_up: data/coco/bottom-up
max_words: 16
model: [nic, adaptive, updown]
plugin: [none, v, vt]
backbone: [googlenet, resnet101, bottom-up]
exclude:
  - {model: nic, backbone: [resnet101, bottom-up]}
  - {model: adaptive, backbone: [googlenet, bottom-up]}
  - {model: updown, backbone: googlenet}
early_stopping: none
