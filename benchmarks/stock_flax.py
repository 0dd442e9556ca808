"""Our networks as they are written, on XLA's defaults. This patches the process that calls it."""

from mfcn_jax.models import tuning
from mfcn_jax.models.network import MFCN
from mfcn_jax.runtime import devices


def make_stock(ours: MFCN, dtype: str) -> MFCN:
    """Turn off the tuning that training and inference would apply to the network."""
    devices.CPU_OPTIONS.clear()
    tuning._tune = lambda layer: None
    tuning._fold = lambda layer, winograd: None
    return ours
