"""Looking things up among the training images: the nearest one, and the caption that they agree on."""
