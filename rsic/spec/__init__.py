"""An experiment's settings: their declarations, loading a spec, and expanding it into trials."""
