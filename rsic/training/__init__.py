"""Losses, batches, the epoch loop and what a trial stores."""
