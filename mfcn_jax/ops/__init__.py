"""Pure JAX functions."""
