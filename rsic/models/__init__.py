"""One file for each captioner."""
