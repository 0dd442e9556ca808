"""Side-by-side timings against PyTorch, stock Flax, scikit-image and scikit-learn."""
