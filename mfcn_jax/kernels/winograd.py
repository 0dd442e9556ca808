"""Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), as matrix products.

F(m, r) computes an m x m tile of outputs from a window of a = m + r - 1 inputs a side as
A^T [(G w G^T) * (B^T x B)] A. Over all tiles and channels, the product in the middle is a * a
independent matrix products, with 4 times fewer multiplications than the plain sum for F(4, 3)
and 3 times fewer for F(2, 7).
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Small and mutually reciprocal interpolation points keep float32 rounding low.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


@cache
def _matrices(tile: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A^T (m, a), G (a, r) and B^T (a, a), by Toom-Cook with the last point at infinity."""
    window = tile + taps - 1

    def powers(count: int) -> np.ndarray:
        finite = np.vander(np.array(_POINTS[: window - 1], float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    return powers(tile).T, powers(taps), np.linalg.inv(powers(window)).T.round(12)


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """The combinations `matrix @ parts`, stacked on a new axis.

    Written out term by term, XLA makes this one vectorised loop that skips the zeros.
    """
    rows = [[float(c) * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return jnp.stack([sum(terms[1:], terms[0]) for terms in rows], axis)


def _to_tiles(x: Array, matrix: np.ndarray, tile: int) -> Array:
    """Windows of (N, H, W, C), `tile` apart, times `matrix` on both sides: (a * a, tiles, C)."""
    window = matrix.shape[1]
    height, width = x.shape[1] - window + 1, x.shape[2] - window + 1
    rows = [jax.lax.slice_in_dim(x, i, i + height, tile, 1) for i in range(window)]
    x = _mix(matrix, rows, 2).transpose(2, 0, 1, 3, 4)
    columns = [jax.lax.slice_in_dim(x, j, j + width, tile, 3) for j in range(window)]
    return _mix(matrix, columns, 1).reshape(len(matrix) ** 2, -1, x.shape[-1])


def _from_tiles(products: Array, matrix: np.ndarray, bands: "_Bands") -> Array:
    """(a * a, tiles, K) times `matrix` on both sides, laid out as one band of an image."""
    tile, window = matrix.shape
    x = products.reshape(window, window, bands.images, bands.rows, bands.columns, -1)
    x = _mix(matrix, jnp.unstack(x, axis=1), 4)
    x = _mix(matrix, jnp.unstack(x), 2)
    return x.reshape(bands.images, bands.rows * tile, bands.columns * tile, -1)


class _Bands:
    """A batch cut into equal bands of whole rows of tiles, whose transforms stay in cache.

    A band is several small images or a part of a large one.
    """

    def __init__(self, shape: Sequence[int], kernel: Array, tile: int) -> None:
        self.shape, self.tile = shape[:3], tile
        self.window = math.isqrt(len(kernel))
        self.margin = (self.window - tile) // 2
        batch, rows, self.columns = shape[0], -(-shape[1] // tile), -(-shape[2] // tile)
        # Every band reads the whole kernel, so a large kernel wants large bands.
        wanted = max(768, 2 * max(kernel.shape[1:]))
        fitting = max(1, wanted // (rows * self.columns))
        self.images = max(n for n in range(1, fitting + 1) if batch % n == 0)
        # Few parts, unless a few more would spare rows of padding.
        least = -(-rows * self.columns // wanted)
        self.parts = min(range(least, 2 * least), key=lambda n: -(-rows // n) * n + n / 4)
        self.rows = -(-rows // self.parts)
        self.indices = np.arange(batch // self.images * self.parts)

    def pad(self, x: Array) -> Array:
        sizes = self.parts * self.rows * self.tile, self.columns * self.tile
        spare = [(self.margin, self.margin + n - x.shape[1 + i]) for i, n in enumerate(sizes)]
        return jnp.pad(x, [(0, 0), *spare, (0, 0)])

    def take(self, padded: Array, index: Array, halo: int) -> Array:
        """One band, with `halo` pixels around it."""
        height, width, inset = self.rows * self.tile, self.columns * self.tile, self.margin - halo
        group, part = jax.lax.div(index, self.parts), jax.lax.rem(index, self.parts)
        start = group * self.images, part * height + inset, inset, 0
        size = self.images, height + 2 * halo, width + 2 * halo, padded.shape[3]
        return jax.lax.dynamic_slice(padded, start, size, allow_negative_indices=False)

    def join(self, bands: Array) -> Array:
        batch, height, width = self.shape
        return bands.reshape(batch, -1, *bands.shape[3:])[:, :height, :width]


def transform_kernel(kernel: Float[Array, "r r c k"], tile: int) -> Float[Array, "a*a c k"]:
    """G w G^T: the kernel in Winograd's domain, for output tiles of this side."""
    taps, _, inputs, outputs = kernel.shape
    g = _matrices(tile, taps)[1]
    flat = np.kron(g, g).astype(np.float32) @ kernel.reshape(taps * taps, -1)
    return flat.reshape(-1, inputs, outputs)  # type: ignore[return-value]


@partial(jax.jit, static_argnums=2)
def _forward(x: Array, kernel: Array, tile: int) -> tuple[Array, tuple[Array, Array]]:
    bands = _Bands(x.shape, kernel, tile)
    a_t, _, b_t = _matrices(tile, 2 * bands.margin + 1)
    padded = bands.pad(x)

    def convolve_band(index: Array) -> Array:
        tiles = _to_tiles(bands.take(padded, index, bands.margin), b_t, tile)
        return _from_tiles(tiles @ kernel, a_t, bands)

    return bands.join(jax.lax.map(convolve_band, bands.indices)), (padded, kernel)


@partial(jax.jit, static_argnums=0)
def _backward(tile: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """dx is the convolution of dy with the kernel turned by 180 degrees.

    Reversing the image transforms does the turning, so the transformed kernel serves as it is.
    The kernel's gradient is the transpose of that same sum, and shares its transform of dy.
    """
    x, kernel = saved
    bands = _Bands(dy.shape, kernel, tile)
    a_t, _, b_t = _matrices(tile, 2 * bands.margin + 1)
    a_t, b_t = a_t[::-1], b_t[:, ::-1]
    padded = bands.pad(dy)

    def add_band(dkernel: Array, index: Array) -> tuple[Array, Array]:
        tiles = _to_tiles(bands.take(padded, index, bands.margin), b_t, tile)
        dkernel += _to_tiles(bands.take(x, index, 0), a_t.T, tile).mT @ tiles
        if tiles.shape[1] >= 2 * kernel.shape[1]:
            return dkernel, _from_tiles(tiles @ kernel.mT, a_t, bands)
        # Transposing the kernel would cost more than the product. The reshape stops XLA doing so.
        turned = (kernel @ tiles.mT).reshape(bands.window, bands.window, kernel.shape[1], -1)
        return dkernel, _from_tiles(turned.mT, a_t, bands)

    dkernel, dx = jax.lax.scan(add_band, jnp.zeros_like(kernel), jnp.asarray(bands.indices))
    return bands.join(dx), dkernel


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd(
    x: Float[Array, "n h w c"], kernel: Float[Array, "a*a c k"], tile: int
) -> Float[Array, "n h w k"]:
    """Convolve at stride 1, zero-padded, with a result of `transform_kernel`."""
    return _forward(x, kernel, tile)[0]


winograd.defvjp(_forward, _backward)
