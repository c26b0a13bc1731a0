# A strong captioner in seconds, once the features are stored.
name: ucm-consensus
dataset: data/ucm
model: consensus
