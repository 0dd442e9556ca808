"""Array operations, with forms that are faster than XLA's own on CPU or on GPUs."""
