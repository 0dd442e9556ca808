"""Pages, overlays and plots, from plain arrays and results."""
