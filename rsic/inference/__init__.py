"""A saved model: images and scenes in, captions out."""
