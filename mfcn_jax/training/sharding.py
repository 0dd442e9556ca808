"""Where a run's state lies: whole on every device, or divided among them (FSDP)."""

import math

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PyTree

_SMALLEST = 2**12  # Elements. Gathering a smaller array costs more than its copies do.


def shardings(mesh: Mesh, tree: PyTree, divided: bool) -> PyTree[NamedSharding]:
    """For each array: replicated, or if `divided`, split along its longest axis that allows it."""

    def sharding(array: jax.ShapeDtypeStruct) -> NamedSharding:
        shape = array.shape
        axes = [axis for axis, length in enumerate(shape) if length % mesh.size == 0]
        if not (divided and axes and math.prod(shape) >= _SMALLEST):
            return NamedSharding(mesh, jax.P())
        return NamedSharding(mesh, jax.P(*[None] * max(axes, key=shape.__getitem__), "batch"))

    return jax.tree.map(sharding, tree)


def place(tree: PyTree, where: PyTree[NamedSharding]) -> PyTree[jax.Array]:
    """Copies on the devices of arrays that every process holds whole."""

    def one(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
        whole = np.asarray(array)
        # The step donates its state, so on CPU that must not share the caller's memory.
        return jax.make_array_from_callback(whole.shape, sharding, lambda at: np.array(whole[at]))

    return jax.block_until_ready(jax.tree.map(one, tree, where))


def fetch(mesh: Mesh, tree: PyTree[jax.Array]) -> PyTree[np.ndarray]:
    """The whole arrays on the host. Every process must call this."""

    def one(array: jax.Array) -> np.ndarray:
        if not (array.is_fully_addressable or array.is_fully_replicated):
            array = jax.device_put(array, NamedSharding(mesh, jax.P()))
        return np.array(array)

    return jax.tree.map(one, tree)
