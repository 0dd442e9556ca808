"""Compiling programs, and placing batches on devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

CPU_OPTIONS = {
    # Eigen's products and convolutions beat YNNPACK's at our shapes; its sums do not.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
}


def jit(
    function: Callable[..., Any], platform: str | None = None, **arguments: Any
) -> jax.stages.Wrapped:
    """`jax.jit` with the compiler options that are tuned for `platform`, by default JAX's own."""
    options = CPU_OPTIONS if (platform or jax.default_backend()) == "cpu" else None
    return jax.jit(function, compiler_options=options, **arguments)


def device_mesh(devices: Sequence[jax.Device]) -> Mesh:
    """One axis, over which batches are split."""
    return Mesh(np.array(devices), ("batch",))


def platform_of(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def split_over(mesh: Mesh, batch: PyTree) -> PyTree[jax.Array]:
    """Start sending this process's NumPy arrays to its devices, as its part of a batch."""
    sharding = jax.NamedSharding(mesh, jax.P("batch"))

    def place(x: np.ndarray | jax.Array) -> jax.Array:
        if sharding.is_fully_addressable or isinstance(x, jax.Array):
            return jax.device_put(x, sharding)
        return jax.make_array_from_process_local_data(sharding, x)

    placed = jax.tree.map(place, batch)
    # On CPU, a program whose input is still being copied would run on another thread, away from the
    # memory that `tune_process` keeps. On a GPU this wait would last until the previous step ends.
    return jax.block_until_ready(placed) if platform_of(mesh) == "cpu" else placed
