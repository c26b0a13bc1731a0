"""Datasets: caption formats, image files, splits and tokenizers."""
