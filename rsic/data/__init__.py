"""Datasets and their words."""
