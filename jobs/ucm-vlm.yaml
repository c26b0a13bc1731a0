# Does tce beat pce for a pretrained vision-language model? Its zero-shot self and consensus stand beside them.
# Expect two to three hours on two cores.
name: ucm-vlm
dataset: data/ucm
model: [HuggingFaceTB/SmolVLM-256M-Instruct, consensus]
loss: [pce, tce]
epochs: [0, 3]
early_stopping: none
