"""Two-dimensional convolution that is fast on CPU.

Accelerators run XLA's own. On CPU, the wide layers run as matrix products by Winograd's algorithm.
The shapes alone choose the algorithm, so that runs repeat.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mfcn_jax.kernels.winograd import transform_kernel, winograd
from mfcn_jax.runtime.batching import on_each_device

Padding = tuple[tuple[int, int], ...]  # Zeros before and after the rows, and then the columns.

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_xla = partial(jax.lax.conv_general_dilated, dimension_numbers=_LAYOUT)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Transformed:
    """A kernel in Winograd's domain, so that inference pays for the transform once."""

    values: Float[Array, "a*a c k"]
    tile: int = dataclasses.field(metadata={"static": True})


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "r r c k"] | Transformed,
    stride: int = 1,
    padding: Padding | None = None,
) -> Float[Array, "n h2 w2 k"]:
    """Cross-correlate with a square kernel, in the dtype of `x`. By default, pad by r // 2."""
    if isinstance(kernel, Transformed):
        return on_each_device(partial(winograd, tile=kernel.tile), x, kernel.values)
    padding = padding or _centred(kernel)
    return jax.lax.platform_dependent(
        x,
        kernel.astype(x.dtype),
        cpu=partial(_convolve_on_cpu, stride=stride, padding=padding),
        default=partial(_convolve_with_xla, stride=stride, padding=padding),
    )


def conv_general_dilated(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    **options: object,
) -> Array:
    """`jax.lax.conv_general_dilated` as `nnx.Conv` calls it, by `convolve` where that applies."""
    usual: dict[str, object] = {
        "lhs_dilation": (1, 1),
        "rhs_dilation": (1, 1),
        "feature_group_count": 1,
        "dimension_numbers": jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, _LAYOUT),
    }
    plain = all(value == usual.get(name) for name, value in options.items())
    square = kernel.ndim == 4 and kernel.shape[0] == kernel.shape[1] and len(set(strides)) == 1
    if plain and square and jnp.issubdtype(x.dtype, jnp.floating):
        if isinstance(padding, str):
            padding = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
        if all(0 <= zeros < len(kernel) for pair in padding for zeros in pair):
            return convolve(x, kernel, strides[0], tuple((a, b) for a, b in padding))
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)  # type: ignore[arg-type]


def prepare_for_cpu(
    kernel: Float[Array, "r r c k"], stride: int
) -> Float[Array, "r r c k"] | Transformed:
    """The form in which `convolve`, with its default padding, applies this kernel fastest."""
    tile = {3: 4, 7: 2}.get(len(kernel))
    # With few channels the transforms cost more than they save. They also need float32.
    if tile is None or stride > 1 or kernel.shape[2] < 64 or kernel.dtype != jnp.float32:
        return kernel
    return Transformed(transform_kernel(kernel, tile), tile)


def _centred(kernel: Array) -> Padding:
    return ((len(kernel) // 2,) * 2,) * 2


def _convolve_with_xla(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    return _xla(x, kernel, (stride, stride), padding)


def _convolve_on_cpu(x: Array, kernel: Array, stride: int, padding: Padding) -> Array:
    if len(kernel) == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if padding == _centred(kernel):
        prepared = prepare_for_cpu(kernel, stride)
        if isinstance(prepared, Transformed):
            return convolve(x, prepared)
    return _plain(x, kernel, stride, padding)


def _spread(dy: Array, kernel: Array) -> Array:
    """The input's gradient for 3 x 3 taps at stride 2. XLA's own mostly multiplies zeros."""
    count, height, width, outputs = dy.shape
    padded = jnp.pad(dy, [(0, 0), (0, 1), (0, 1), (0, 0)]).reshape(-1, outputs)
    taps = (padded @ kernel.reshape(-1, outputs).T).reshape(count, height + 1, width + 1, 3, 3, -1)
    # An even row lies under a window's middle tap, and an odd one under two windows' outer taps.
    rows = [taps[:, :-1, :, 1], taps[:, :-1, :, 2] + taps[:, 1:, :, 0]]
    pixels = [jnp.stack([r[:, :, :-1, 1], r[:, :, :-1, 2] + r[:, :, 1:, 0]], 3) for r in rows]
    return jnp.stack(pixels, 2).reshape(count, 2 * height, 2 * width, -1)


def _plain_forward(x: Array, kernel: Array, stride: int, padding: Padding) -> tuple[Array, tuple]:
    return _plain(x, kernel, stride, padding), (x, kernel)


def _plain_backward(
    stride: int, padding: Padding, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    """XLA's two gradients, with their operands already in the layout of its fast CPU kernel.

    Inside a loop XLA does not rearrange them itself, and runs code that is ten times slower.
    """
    (x, kernel), steps = saved, (stride, stride)
    # The padding that the windows really reach. It is negative where they leave pixels out.
    used = [
        (before, (outputs - 1) * stride + len(kernel) - before - inputs)
        for (before, _), inputs, outputs in zip(padding, x.shape[1:3], dy.shape[1:3], strict=True)
    ]
    if (len(kernel), stride, padding) == (3, 2, _centred(kernel)):
        dx = _spread(dy, kernel)[:, : x.shape[1], : x.shape[2]]
    else:
        turned, reach = kernel[::-1, ::-1].swapaxes(2, 3), len(kernel) - 1
        around = [(reach - before, reach - after) for before, after in used]
        dx = _xla(dy, turned, (1, 1), around, lhs_dilation=steps)
    dkernel = _xla(x.swapaxes(0, 3), dy.transpose(1, 2, 0, 3), (1, 1), used, rhs_dilation=steps)
    return dx, dkernel.transpose(1, 2, 0, 3)


_plain = jax.custom_vjp(_convolve_with_xla, nondiff_argnums=(2, 3))
_plain.defvjp(_plain_forward, _plain_backward)
