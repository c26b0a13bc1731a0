# Every model on UCM-captions, at sizes that two cores finish.
name: ucm-small
dataset: data/ucm
preset: small
model: [consensus, lstm, soft, hard, fc-att, sm-att, nic, adaptive, updown, transformer, retrieval]
plugin: [none, v, vt]
