"""How the compute dtype reaches an encoder's layers."""

from typing import TypeVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

M = TypeVar("M", bound=nnx.Module)
_NORMS = (nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm, nnx.GroupNorm, nnx.InstanceNorm)


def computing_in(dtype: DTypeLike, module: M) -> M:
    """A view of `module`, sharing its variables, in which every layer's `dtype=None` is `dtype`.

    Such a layer casts its input and its weights as it runs. Normalisation layers still compute in
    float32, and cast only their result. A layer that was given a dtype keeps it.
    """
    if jnp.dtype(dtype) == jnp.float32:
        return module
    view = nnx.clone(module, variables=False)
    for _, layer in nnx.iter_modules(view):
        if vars(layer).get("dtype", False) is None:
            layer.dtype = jnp.dtype(dtype)
            if isinstance(layer, _NORMS):
                layer.promote_dtype = _unchanged
    return view


def _unchanged(arrays: tuple, /, *, dtype: DTypeLike | None = None, inexact: bool = True) -> tuple:
    return arrays
