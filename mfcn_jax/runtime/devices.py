"""Compiling programs, and placing batches on devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

CPU_OPTIONS = {
    # Eigen's products and convolutions beat YNNPACK's at our shapes; its sums do not.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
}


def jit(function: Callable[..., Any], **arguments: Any) -> Any:
    """`jax.jit` with the tuned compiler options."""
    options = CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=options, **arguments)


def device_mesh(devices: Sequence[Any]) -> jax.sharding.Mesh:
    """One axis, over which batches are split."""
    return jax.sharding.Mesh(np.array(devices), ("batch",))


def split_over(mesh: jax.sharding.Mesh, batch: Any) -> Any:
    """This host's NumPy arrays as its part of a batch on the mesh. JAX arrays stay as they are."""
    sharding = jax.NamedSharding(mesh, jax.P("batch"))

    def place(x: Any) -> jax.Array:
        if sharding.is_fully_addressable or isinstance(x, jax.Array):
            return jax.device_put(x, sharding)
        return jax.make_array_from_process_local_data(sharding, x)

    # A program whose input is still being copied would run on another thread: see `tune_process`.
    return jax.block_until_ready(jax.tree.map(place, batch))
