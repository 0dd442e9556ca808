"""Samples as TFDS records, and records as batches."""
