"""Applying a function to the images that each device holds."""

from collections.abc import Callable
from typing import Any

import jax


def on_each_device(function: Callable[..., Any], batch: Any, *shared: Any) -> Any:
    """`function(batch, *shared)`, where each device of the current mesh sees only its own images.

    A loop over the whole batch would otherwise run whole on every device.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size > 1:
        split = jax.P(mesh.axis_names)
        specs = (split, *[jax.P()] * len(shared))
        function = jax.shard_map(function, in_specs=specs, out_specs=split, check_vma=False)
    return function(batch, *shared)


def for_each_image(function: Callable[[Any], Any], batch: Any) -> Any:
    """Map `function` over the first axis: at once on an accelerator, in turn on CPU.

    In turn, an image stays in cache, and a branch that is not taken costs nothing.
    """
    return jax.lax.platform_dependent(
        batch,
        cpu=lambda whole: on_each_device(lambda own: jax.lax.map(function, own), whole),
        default=jax.vmap(function),
    )
