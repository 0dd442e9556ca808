"""Timing the loader, the train step and inference."""
