"""Whole experiments, one script or recipe each."""
