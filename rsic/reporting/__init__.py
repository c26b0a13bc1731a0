"""A run's results as an HTML page, Markdown, CSV and LaTeX, and the dashboard that shows the page live."""
