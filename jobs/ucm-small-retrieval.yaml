# Do retrieved captions and self-critical sequence training (SCST) help on UCM-captions?
name: ucm-small-retrieval
dataset: data/ucm
preset: small
model: [transformer, retrieval]
scst: [none, beam, sample]
seed: [0, 1, 2]
early_stopping: none
