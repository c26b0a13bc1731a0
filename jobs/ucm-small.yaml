# Every model on UCM-captions, at sizes that two cores finish. --set "plugin=[none, v, vt]" adds the plug-ins.
name: ucm-small
dataset: data/ucm
preset: small
model: [consensus, lstm, soft, hard, fc-att, sm-att, nic, adaptive, updown, transformer, retrieval]
early_stopping: none
