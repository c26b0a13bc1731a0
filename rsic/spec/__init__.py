"""An experiment's settings: loading them, and expanding them into trials."""
