# Whether mixed precision changes the quality of the paper's model. It needs a GPU, or a CPU with native bf16.
name: ucm-bf16
dataset: data/ucm
loss: tce
gamma: 0.1
precision: [fp32, bf16]
seed: [0, 1, 2]
early_stopping: none
