"""Applying a function to the images that each device holds."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax

Batch = TypeVar("Batch")
Result = TypeVar("Result")


def on_each_device(function: Callable[..., Result], batch: object, *shared: object) -> Result:
    """`function(batch, *shared)`, where each device of the current mesh sees only its own images.

    XLA cannot split a loop or an FFT over the batch. Left to itself, it would gather all images
    on every device, and each would do the work of all.
    """
    mesh = jax.sharding.get_abstract_mesh()
    images = jax.tree.leaves(batch)[0].shape[0]
    if mesh.size > 1 and not mesh.manual_axes and images % mesh.size == 0:
        split = jax.P(mesh.axis_names)
        specs = (split, *[jax.P()] * len(shared))
        function = jax.shard_map(function, in_specs=specs, out_specs=split, check_vma=False)
    return function(batch, *shared)


def map_for_platform(function: Callable[[Batch], Result], items: Batch) -> Result:
    """Map `function` over the first axis: all items at once on a GPU, and elsewhere in turn.

    In turn, a branch that is not taken costs nothing, and on CPU an item stays in cache. On a
    GPU, every real branch would make the host wait.
    """
    function = jax.jit(function)  # Traced once, and not for each platform.
    in_turn = partial(jax.lax.map, function)
    return jax.lax.platform_dependent(items, cpu=in_turn, tpu=in_turn, default=jax.vmap(function))


def for_each_image(function: Callable[[Batch], Result], batch: Batch) -> Result:
    """Map `function` over a batch, each device over its own images."""
    return on_each_device(partial(map_for_platform, function), batch)
