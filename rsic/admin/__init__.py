"""Looking after a store and the machines that use it."""
