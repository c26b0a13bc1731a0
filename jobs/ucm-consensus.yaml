# A strong captioner that takes only seconds to fit once the features are stored.
name: ucm-consensus
dataset: data/ucm
model: consensus
