"""The one convolution that every network calls.

Accelerators run XLA's own. On CPU, the wide layers run as matrix products by Winograd's algorithm.
The shapes alone choose the algorithm, so that runs repeat.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from mfcn_jax.kernels.winograd import transform_kernel, winograd
from mfcn_jax.runtime.batching import on_each_device

_xla = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Transformed:
    """A kernel in Winograd's domain, so that inference pays for the transform once."""

    values: Array
    tile: int = dataclasses.field(metadata={"static": True})


def convolve(x: Array, kernel: Array | Transformed, stride: int = 1) -> Array:
    """Cross-correlate (N, H, W, C) with an odd, square (r, r, C, K) kernel, zero-padded by r // 2.

    Returns (N, ceil(H / stride), ceil(W / stride), K), in the dtype of `x`.
    """
    if isinstance(kernel, Transformed):
        return on_each_device(partial(winograd, tile=kernel.tile), x, kernel.values)
    return jax.lax.platform_dependent(
        x,
        kernel.astype(x.dtype),
        cpu=partial(_convolve_on_cpu, stride=stride),
        default=partial(convolve_with_xla, stride=stride),
    )


def convolve_with_xla(x: Array, kernel: Array, stride: int = 1) -> Array:
    """`convolve` by XLA's own operation."""
    return _xla(x, kernel, (stride, stride), [(len(kernel) // 2,) * 2] * 2)


def prepare_for_cpu(kernel: Array, stride: int) -> Array | Transformed:
    """The form in which `convolve` applies this kernel fastest on CPU."""
    tile = {3: 4, 7: 2}.get(len(kernel))
    # Few channels leave the transforms more work than they save, and they need float32.
    if tile is None or stride > 1 or kernel.shape[2] < 64 or kernel.dtype != jnp.float32:
        return kernel
    return Transformed(transform_kernel(kernel, tile), tile)


def _convolve_on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    if len(kernel) == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    prepared = prepare_for_cpu(kernel, stride)
    if isinstance(prepared, Transformed):
        return convolve(x, prepared)
    return _plain(x, kernel, stride)


def _spread(dy: Array, kernel: Array) -> Array:
    """The input's gradient for 3 x 3 taps at stride 2. XLA's multiplies three zeros in four."""
    count, height, width, outputs = dy.shape
    padded = jnp.pad(dy, [(0, 0), (0, 1), (0, 1), (0, 0)]).reshape(-1, outputs)
    taps = (padded @ kernel.reshape(-1, outputs).T).reshape(count, height + 1, width + 1, 3, 3, -1)
    # An even row lies under a window's middle tap, and an odd one under two windows' outer taps.
    rows = [taps[:, :-1, :, 1], taps[:, :-1, :, 2] + taps[:, 1:, :, 0]]
    pixels = [jnp.stack([r[:, :, :-1, 1], r[:, :, :-1, 2] + r[:, :, 1:, 0]], 3) for r in rows]
    return jnp.stack(pixels, 2).reshape(count, 2 * height, 2 * width, -1)


def _plain_backward(stride: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """XLA's two gradients, with their operands already in the layout of its fast CPU kernel.

    Inside a loop XLA does not rearrange them itself, and runs code that is ten times slower.
    """
    (x, kernel), steps = saved, (stride, stride)
    margin, spare = len(kernel) // 2, [(size - 1) % stride for size in x.shape[1:3]]
    if (len(kernel), stride) == (3, 2):
        dx = _spread(dy, kernel)[:, : x.shape[1], : x.shape[2]]
    else:
        turned = kernel[::-1, ::-1].swapaxes(2, 3)
        dx = _xla(dy, turned, (1, 1), [(margin, margin + n) for n in spare], lhs_dilation=steps)
    padding = [(margin, margin - n) for n in spare]
    dkernel = _xla(x.swapaxes(0, 3), dy.transpose(1, 2, 0, 3), (1, 1), padding, rhs_dilation=steps)
    return dx, dkernel.transpose(1, 2, 0, 3)


_plain = jax.custom_vjp(convolve_with_xla, nondiff_argnums=(2,))
_plain.defvjp(lambda x, kernel, stride: (_plain(x, kernel, stride), (x, kernel)), _plain_backward)
