# Every model on UCM-captions, at sizes small enough for two CPU cores.
# To add the plug-ins, pass --set "plugin=[none, v, vt]".
name: ucm-small
dataset: data/ucm
preset: small
model: [consensus, lstm, soft, hard, fc-att, sm-att, nic, adaptive, updown, transformer, retrieval]
early_stopping: none
