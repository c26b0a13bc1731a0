"""From what a run stored to a page, Markdown, CSV and LaTeX; and the same page live."""
