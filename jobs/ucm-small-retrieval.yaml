# Do retrieved captions help on UCM-captions, and does SCST?
name: ucm-small-retrieval
dataset: data/ucm
preset: small
model: [transformer, retrieval]
scst: [none, beam, sample]
seed: [0, 1, 2]
early_stopping: none
