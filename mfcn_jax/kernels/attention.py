"""Attention that never holds its matrix of weights in memory: cuDNN's, on NVIDIA GPUs."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array, Float

from mfcn_jax.runtime.batching import on_each_device

_AMPERE = 8.0  # The first compute capability for which cuDNN has it.
_cudnn = partial(jax.nn.dot_product_attention, implementation="cudnn")


def fused_on_gpus(
    plain: Callable[[Array, Array, Array], Array],
    query: Float[Array, "n tokens heads c"],
    key: Float[Array, "n keys heads c"],
    value: Float[Array, "n keys heads c"],
) -> Float[Array, "n tokens heads c"]:
    """softmax(query key^T / sqrt(c)) value: by cuDNN where it can, and otherwise by `plain`."""
    if query.ndim != 4 or not _cudnn_takes(query, key, value):
        return plain(query, key, value)

    def fused(*inputs: Array) -> Array:
        return on_each_device(lambda own: _cudnn(*own), inputs)

    return jax.lax.platform_dependent(query, key, value, cuda=fused, default=plain)


def _cudnn_takes(*inputs: Array) -> bool:
    """It needs to be installed, a 16-bit dtype, and heads of certain widths. JAX knows which."""
    gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
    if any("NVIDIA" not in g.device_kind or float(g.compute_capability) < _AMPERE for g in gpus):
        return False
    try:
        jax.eval_shape(_cudnn, *inputs)
    except (RuntimeError, NotImplementedError, ValueError):
        return False
    return True
