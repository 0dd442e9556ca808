"""Prepared datasets, and the stream of batches that is read from them."""
