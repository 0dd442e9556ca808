"""How the compute dtype reaches an encoder's layers."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

M = TypeVar("M", bound=nnx.Module)
Arrays = TypeVar("Arrays", bound=tuple)
_NORMS = (nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm, nnx.GroupNorm, nnx.InstanceNorm)


@contextlib.contextmanager
def computing_in(dtype: DTypeLike, module: M) -> Iterator[M]:
    """A view of `module`, sharing its variables, in which every layer's `dtype=None` is `dtype`.

    Such a layer casts its input and its weights as it runs. Normalisation layers still compute in
    float32, and cast only their result. A layer that was given a dtype keeps it.
    """
    if jnp.dtype(dtype) == jnp.float32:
        yield module
        return
    view = nnx.clone(module, variables=False)
    for _, layer in nnx.iter_modules(view):
        if vars(layer).get("dtype", False) is None:
            layer.dtype = jnp.dtype(dtype)  # type: ignore[attr-defined]
            if isinstance(layer, _NORMS):
                layer.promote_dtype = _unchanged
    before = dict(nnx.to_flat_state(nnx.state(view)))
    yield view
    # The variables are shared, but a layer may also have assigned to an attribute.
    after = nnx.to_flat_state(nnx.state(view))
    if assigned := {path: value for path, value in after if before.get(path, value) is not value}:
        nnx.update(module, nnx.from_flat_state(assigned))


def _unchanged(arrays: Arrays, /, *, dtype: object = None, inexact: bool = True) -> Arrays:
    return arrays
