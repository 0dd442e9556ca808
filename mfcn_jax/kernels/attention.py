"""Attention that never holds its matrix of weights in memory: cuDNN's, on NVIDIA GPUs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mfcn_jax.runtime.batching import on_each_device

_AMPERE = 8.0  # The first compute capability for which cuDNN has it.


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


def _cudnn(query: Array, key: Array, value: Array) -> Array:
    """JAX refuses the gradient for an odd number of tokens, so add one, which is masked out."""
    count, tokens, keys = query.shape[0], query.shape[1], key.shape[1]
    if tokens % 2 == keys % 2 == 0:
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    query, key, value = (
        jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)]) for x in (query, key, value)
    )
    return jax.nn.dot_product_attention(
        query,
        key,
        value,
        query_seq_lengths=jnp.full(count, tokens, jnp.int32),
        key_value_seq_lengths=jnp.full(count, keys, jnp.int32),
        implementation="cudnn",
    )[:, :tokens]


def _cudnn_takes(*inputs: Array) -> bool:
    """It needs to be installed, a 16-bit dtype, and heads of certain widths. JAX knows which."""
    gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
    if any("NVIDIA" not in g.device_kind or float(g.compute_capability) < _AMPERE for g in gpus):
        return False
    try:
        jax.eval_shape(lambda *own: jax.vjp(_cudnn, *own)[0], *inputs)
    except (RuntimeError, NotImplementedError, ValueError):
        return False
    return True
