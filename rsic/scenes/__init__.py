"""A georeferenced scene, tile by tile, into captions on a map."""
