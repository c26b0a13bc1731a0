# Does fine-tuning the backbone help on UCM-captions?
name: ucm-small-adapt
dataset: data/ucm
preset: small
model: [consensus, lstm]
adapt_epochs: [0, 5]
early_stopping: none
