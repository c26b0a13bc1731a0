# Li et al.'s pce and best gamma on RSICD, with ResNet18 and 30 of their 50 epochs.
# It reports the 1,094 images; --set test_on=test reports the 1,093, and trains nothing again.
name: rsicd-reproduce
dataset: data/rsicd
validate_on: train
test_on: val
loss: [pce, tce]
gamma: 0.3
min_word_count: 5
epochs: 30
early_stopping: none
