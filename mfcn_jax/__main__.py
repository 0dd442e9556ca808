"""`python -m mfcn_jax` is the `mfcn` command."""

from mfcn_jax.cli.main import main

main()
