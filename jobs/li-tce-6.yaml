# Li et al., table VI: an LSTM with the tce loss, compared with four attention models.
name: li-tce-6
dataset: data/rsicd
model: [lstm, soft, hard, fc-att, sm-att]
backbone: googlenet
loss: [pce, tce]
gamma: 0.3
exclude:
  - {model: [soft, hard, fc-att, sm-att], loss: tce}
early_stopping: none
