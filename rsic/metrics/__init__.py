"""Caption scores, on pycocoevalcap's scale."""
