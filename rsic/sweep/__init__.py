"""What a sweep computes, decides and records. Nothing here needs Ray."""
