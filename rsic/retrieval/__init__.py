"""Nearest-neighbour search among the training images, and the `consensus` model."""
