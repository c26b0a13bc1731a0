"""The stages on Ray."""
