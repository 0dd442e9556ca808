"""Scores of maps against true masks, verdicts, and test-time perturbations."""
