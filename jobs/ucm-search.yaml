# Optuna samples gamma and the learning rate, until 16 trials have run or 20 minutes have passed.
name: ucm-search
dataset: data/ucm
preset: small
model: lstm
loss: tce
gamma: {uniform: [0, 0.5]}
learning_rate: {loguniform: [1e-4, 1e-2]}
budget: {trials: 16, minutes: 20}
test: false
