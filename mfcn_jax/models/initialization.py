"""Building networks without compiling anything.

A stock layer makes its arrays with JAX, which compiles a program for every new shape and draws
random numbers slowly on CPU. A built-in encoder's arrays are therefore drawn with NumPy.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from flax import nnx
from jax.extend.core import Literal, primitives
from jax.typing import ArrayLike, DTypeLike

M = TypeVar("M", bound=nnx.Module)
# A JAX key, a NumPy generator, or None for weights that are about to be overwritten.
Randomness = jax.Array | np.random.Generator | None


def normal(gain: float) -> Callable[..., jax.Array]:
    """A Flax initialiser: normal weights of variance `gain` / fan-in. He et al.'s gain is 2."""

    def initialize(key: Randomness, shape: Sequence[int], dtype: DTypeLike = "f4") -> ArrayLike:
        if key is None:
            return np.zeros(shape, dtype)
        deviation = np.float32(np.sqrt(gain / np.prod(shape[:-1])))
        if isinstance(key, np.random.Generator):
            return (key.standard_normal(shape, np.float32) * deviation).astype(dtype, copy=False)
        return (jax.random.normal(key, shape) * deviation).astype(dtype)

    return cast(Callable[..., jax.Array], initialize)


def constant(value: float) -> Callable[..., jax.Array]:
    """A Flax initialiser that fills its array with `value`."""
    return lambda key, shape, dtype="f4": cast(jax.Array, np.full(shape, value, dtype))


def build_with_numpy(build: Callable[..., M], generator: np.random.Generator | None) -> M:
    """`build(rngs=...)`, for a module whose random weights all come from `normal`.

    `rngs.params()` gives `generator` in place of a key. The constructor runs under a trace, so
    that the arrays which a layer fills by itself, such as running statistics, cost nothing.
    """

    class NumpyRngs(nnx.Rngs):
        def params(self) -> np.random.Generator | None:
            return generator

    found: list = []

    def construct() -> list[jax.Array]:
        graph, state = nnx.split(build(rngs=NumpyRngs(0)))
        leaves, tree = jax.tree.flatten(state)
        found.extend([graph, tree, leaves])
        return [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)]

    program = jax.make_jaxpr(construct)()
    filled = {
        step.outvars[0]: np.full(step.params["shape"], fill.val, fill.aval.dtype)  # type: ignore[attr-defined]
        for step in program.jaxpr.eqns
        if step.primitive is primitives.broadcast_in_dim_p
        and isinstance(fill := step.invars[0], Literal)
    }
    outputs = program.jaxpr.outvars
    if all(not isinstance(output, Literal) and output in filled for output in outputs):
        # A stock layer would update a NumPy array in place, which fails under a trace.
        values = iter(jax.device_put([filled[output].copy() for output in outputs]))
    else:  # Something needs JAX after all, such as the key of a dropout layer.
        values = iter(jax.jit(lambda: jax.core.eval_jaxpr(program.jaxpr, program.consts))())
    graph, tree, leaves = found
    leaves = [next(values) if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves]
    return nnx.merge(graph, jax.tree.unflatten(tree, leaves), copy=True)
