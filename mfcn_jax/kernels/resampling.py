"""Pooling and upsampling of (N, H, W, C) feature maps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def _taps(x: Array, size: int) -> list[Array]:
    """The size * size views of `x` whose elementwise maximum is the pooled map."""
    if size == 3:
        x = jnp.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=-jnp.inf)
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    return [x[:, i : i + height : 2, j : j + width : 2] for i in range(size) for j in range(size)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Float[Array, "n h w c"], size: int) -> Float[Array, "n h/2 w/2 c"]:
    """Halve even H and W by the maximum of 2 x 2 windows, or of 3 x 3 ones padded by 1.

    Of equal maxima the first gets the gradient, as in Caffe and PyTorch.
    """
    return functools.reduce(jnp.maximum, _taps(x, size))


def _max_pool_forward(x: Array, size: int) -> tuple[Array, Array]:
    pooled = max_pool(x, size)
    winner = jnp.zeros(pooled.shape, jnp.int8)
    for index, tap in reversed(list(enumerate(_taps(x, size)))):
        winner = jnp.where(tap == pooled, jnp.int8(index), winner)
    return pooled, winner


def _max_pool_backward(size: int, winner: Array, dy: Array) -> tuple[Array]:
    # Each input gathers from the windows that cover it: XLA's scatter is serial on CPU.
    batch, height, width, channels = dy.shape
    covering = [[(0, 0)], [(0, 1)]] if size == 2 else [[(0, 1)], [(0, 2), (1, 0)]]
    if size == 3:
        winner, dy = (jnp.pad(a, [(0, 0), (0, 1), (0, 1), (0, 0)]) for a in (winner, dy))

    def gathered(rows: list[tuple[int, int]], columns: list[tuple[int, int]]) -> Array:
        total = jnp.zeros((), dy.dtype)
        for down, i in rows:
            for right, j in columns:
                view = np.s_[:, down : down + height, right : right + width]
                total += jnp.where(winner[view] == i * size + j, dy[view], 0)
        return total

    dx = jnp.stack([jnp.stack([gathered(r, c) for c in covering], 3) for r in covering], 2)
    return (dx.reshape(batch, 2 * height, 2 * width, channels),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


def repeat_pixels(x: Float[Array, "n h w c"]) -> Float[Array, "n 2*h 2*w c"]:
    """Double H and W by nearest neighbour."""
    return jnp.repeat(jnp.repeat(x, 2, 1), 2, 2)


def bilinear_kernel(factor: int, channels: int) -> Float[np.ndarray, "2*f 2*f c c"]:
    """The (2f, 2f, C, C) kernel with which `upsample` interpolates each channel bilinearly."""
    centre = factor // 2 + (factor - 1) / 2  # `upsample` crops factor // 2 pixels in front.
    ramp = 1 - abs(np.arange(2 * factor) - centre) / factor
    return np.einsum("i,j,ck->ijck", ramp, ramp, np.eye(channels)).astype(np.float32)


def bicubic_matrix(inputs: int, outputs: int) -> Float[np.ndarray, "outputs inputs"]:
    """The matrix that resizes one axis as PyTorch's bicubic interpolation does.

    That is Keys's kernel with a = -0.75, a repeated border and no antialiasing. `jax.image.resize`
    has a = -0.5 and another border.
    """
    a, centres = -0.75, (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = abs(taps - centres[:, None])
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((outputs, inputs), np.float32)
    np.add.at(matrix, (np.arange(outputs)[:, None], taps.clip(0, inputs - 1)), weights)
    return matrix


def upsample(
    x: Float[Array, "n h w c"], kernel: Float[Array, "2*f 2*f c k"]
) -> Float[Array, "n f*h f*w k"]:
    """Transposed convolution by a (2f, 2f, C, K) kernel with stride f: (N, fH, fW, K).

    Each f x f block of outputs depends on 2 x 2 inputs, which makes it one matrix product.
    """
    factor, (batch, height, width, channels) = len(kernel) // 2, x.shape
    blocks = kernel.reshape(2, factor, 2, factor, channels, -1)[::-1, :, ::-1]
    matrix = blocks.transpose(0, 2, 4, 1, 3, 5).reshape(4 * channels, -1)
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    corners = [x[:, i : i + height + 1, j : j + width + 1] for i in (0, 1) for j in (0, 1)]
    y = jnp.concatenate(corners, -1).reshape(-1, len(matrix)) @ matrix
    y = y.reshape(batch, height + 1, width + 1, factor, -1).swapaxes(2, 3)
    y = y.reshape(batch, (height + 1) * factor, (width + 1) * factor, -1)
    return y[:, factor // 2 : -factor // 2, factor // 2 : -factor // 2]
