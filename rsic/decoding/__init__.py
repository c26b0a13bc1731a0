"""From a model's steps to captions."""
