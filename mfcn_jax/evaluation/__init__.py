"""Scores for any function from image to map."""
