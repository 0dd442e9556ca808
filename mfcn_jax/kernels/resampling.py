"""Pooling and upsampling of (N, H, W, C) feature maps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _taps(x: Array, size: int) -> list[Array]:
    """The size * size views of `x` whose elementwise maximum is the pooled map."""
    if size == 3:
        x = jnp.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=-jnp.inf)
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    return [x[:, i : i + height : 2, j : j + width : 2] for i in range(size) for j in range(size)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Array, size: int) -> Array:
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


def repeat_pixels(x: Array) -> Array:
    """Double H and W by nearest neighbour."""
    return jnp.repeat(jnp.repeat(x, 2, 1), 2, 2)


def bilinear_kernel(factor: int, channels: int) -> np.ndarray:
    """The (2f, 2f, C, C) kernel with which `upsample` interpolates each channel bilinearly."""
    ramp = 1 - abs(np.arange(2 * factor) - factor + 0.5) / factor
    return np.einsum("i,j,ck->ijck", ramp, ramp, np.eye(channels)).astype(np.float32)


def upsample(x: Array, kernel: Array) -> Array:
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
