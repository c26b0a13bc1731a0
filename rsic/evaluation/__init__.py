"""From captions to scores and comparisons: `score`, `compare`, `evaluate` and `audit`."""
