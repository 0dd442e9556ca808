"""What every localiser has in common, and those that need no network. Nothing here imports JAX."""
