"""`rsic dashboard`: live pages of a store's runs, their comparisons and its nightly benchmarks."""
