# Li et al., table V: an LSTM with the tce loss, compared with four attention models.
name: li-tce-5
dataset: data/sydney
model: [lstm, soft, hard, fc-att, sm-att]
backbone: googlenet
loss: [pce, tce]
gamma: 0.1
exclude:
  - {model: [soft, hard, fc-att, sm-att], loss: tce}
early_stopping: none
