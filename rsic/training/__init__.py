"""The trial protocol and its jobs; batches, losses, the training loop, SCST, checkpoints and fine-tuning."""
