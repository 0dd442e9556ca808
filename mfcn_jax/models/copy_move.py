"""Finding parts of an image that are copies of each other, moved but not turned or resized.

Convolutions compare neighbours only, so a network cannot learn this by itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcn_jax.augmentation.perturbations import blur
from mfcn_jax.runtime.batching import for_each_image

CELL = 4  # Pixels along the side of one cell of the result.
MEASURES = 4
_MOVES = 10
_SHORTEST = 12  # In pixels. Any image resembles itself after a shorter move.


def _cells(x: Array) -> Array:
    rows = sum((x[..., i::CELL, :] for i in range(CELL)), jnp.zeros(()))
    return sum((rows[..., i::CELL] for i in range(CELL)), jnp.zeros(())) / CELL**2


def _likely_moves(detail: Array) -> Array:
    """(moves, 2): the highest peaks of the phase autocorrelation, each with its opposite."""
    height, width = detail.shape
    power = jnp.square(abs(jnp.fft.rfft2(detail)))
    # Dividing by the nearby power leaves the ripple that a copy adds to the spectrum.
    ripple = power / (blur(power, 2, 1) + 1e-6)
    fy, fx = np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)
    band = np.exp(-(fy**2 + fx**2) / 0.25).astype(np.float32)  # JPEG spoils the finest detail.
    peaks = jnp.fft.irfft2((jnp.minimum(ripple, 4) - 1) * band, detail.shape)[: height // 2 + 1]
    y, x = np.indices(peaks.shape)
    peaks = jnp.where(np.hypot(y, np.minimum(x, width - x)) < _SHORTEST, -jnp.inf, peaks)
    rows = jax.lax.top_k(peaks.max(1), _MOVES)[1]
    moves = jnp.stack([rows, peaks[rows].argmax(1)], 1)
    return jnp.concatenate([moves, -moves % np.array([height, width])])


def _match(grey: Array) -> tuple[Array, Array]:
    detail = grey - blur(grey, 1.2, 0.6)
    # Faint texture counts as much as a strong edge does.
    contrast = jnp.sqrt(blur(_cells(detail * detail), 1, 0.5) + 2)
    moves = _likely_moves(detail / contrast.repeat(CELL, 0).repeat(CELL, 1))
    # Fine detail finds the move, but JPEG rounds it differently in each twin. Coarser detail lasts.
    texture = blur(grey, 0.7, 0.5) - blur(grey, 2, 1.25)
    energy, tiled = _cells(texture * texture), jnp.tile(texture, (2, 2))

    def difference(move: Array) -> Array:
        return _cells(jnp.square(texture - jax.lax.dynamic_slice(tiled, move, grey.shape)))

    # 0 for an exact copy, and about 1 or more for unrelated or blank cells.
    differences = jax.lax.map(difference, moves)
    fine = jnp.minimum((differences + 0.5) / (2 * energy + 0.5), 1.5)
    wide = blur(fine, 2, 1)
    best = wide.argmin(0)
    fine, differences = (jnp.take_along_axis(x, best[None], 0)[0] for x in (fine, differences))
    measures = jnp.stack([fine, blur(fine, 0.8, 0.5), wide.min(0), differences / 50 + 0.01], -1)
    return jnp.log(measures + 0.02), moves[best]


def find_twins(grey: Array) -> tuple[Array, Array]:
    """Compare each cell of (N, H, W) images in 0..255 with the place that is most like it.

    Returns:
        (N, H / CELL, W / CELL, MEASURES): logs of how much the two differ, near and further around.
        (N, H / CELL, W / CELL, 2): the move to that place, in pixels, wrapping around the frame.
    """
    return for_each_image(_match, grey)


def at_twins(features: Array, moves: Array, stride: int) -> Array:
    """For (N, h, w, C) features at `stride`, those that lie at each one's twin."""
    count, height, width, channels = features.shape
    step = stride // CELL
    moves = (moves[:, step // 2 :: step, step // 2 :: step] + stride // 2) // stride
    rows = (np.arange(height)[:, None] + moves[..., 0]) % height
    columns = (np.arange(width) + moves[..., 1]) % width
    index = (rows * width + columns).reshape(count, -1, 1)
    flat = features.reshape(count, -1, channels)
    return jnp.take_along_axis(flat, index, 1, mode="promise_in_bounds").reshape(features.shape)
