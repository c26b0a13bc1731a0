"""Nightly benchmarks: a spec is retrained on a schedule, and compared with an accepted baseline run."""
