"""The copy-move search: finding parts of an image that are copies of each other.

It finds copies that were shifted, and not turned or resized ones. A convolution compares only
neighbouring pixels, so a network of them cannot learn this by itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mfcn_jax.augmentation.perturbations import blur
from mfcn_jax.runtime.batching import for_each_image, map_for_platform

CELL = 4  # Pixels along the side of one cell of the result.
MEASURES = 4  # Of mismatch, for each cell.
_CANDIDATES = 10  # Offsets that are tried, each in both directions.
_SHORTEST = 12  # In pixels. Every image resembles itself at a shorter offset.


def _cells(x: Float[Array, "... h w"]) -> Float[Array, "... h/4 w/4"]:
    """The mean of each cell."""
    rows = sum((x[..., i::CELL, :] for i in range(CELL)), jnp.zeros(()))
    return sum((rows[..., i::CELL] for i in range(CELL)), jnp.zeros(())) / CELL**2


def _likely_offsets(detail: Float[Array, "h w"]) -> Int[Array, "candidates 2"]:
    """The highest peaks of the phase autocorrelation, each with its opposite."""
    height, width = detail.shape
    power = jnp.square(abs(jnp.fft.rfft2(detail)))
    # Dividing by the nearby power leaves the ripple that a copy adds to the spectrum.
    ripple = power / (blur(power, 2, 1) + 1e-6)
    fy, fx = np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)
    band = np.exp(-(fy**2 + fx**2) / 0.25).astype(np.float32)  # JPEG spoils the finest detail.
    peaks = jnp.fft.irfft2((jnp.minimum(ripple, 4) - 1) * band, detail.shape)[: height // 2 + 1]
    y, x = np.indices(peaks.shape)
    peaks = jnp.where(np.hypot(y, np.minimum(x, width - x)) < _SHORTEST, -jnp.inf, peaks)
    rows = jax.lax.top_k(peaks.max(1), _CANDIDATES)[1]
    offsets = jnp.stack([rows, peaks[rows].argmax(1)], 1)
    return jnp.concatenate([offsets, -offsets % np.array([height, width])])


def _match(grey: Float[Array, "h w"]) -> tuple[Float[Array, "h/4 w/4 4"], Int[Array, "h/4 w/4 2"]]:
    detail = grey - blur(grey, 1.2, 0.6)
    # Faint texture counts as much as a strong edge does.
    contrast = jnp.sqrt(blur(_cells(detail * detail), 1, 0.5) + 2)
    offsets = _likely_offsets(detail / contrast.repeat(CELL, 0).repeat(CELL, 1))
    # Fine detail reveals the offset, but JPEG rounds it differently in a copy and in its source.
    # So the two are compared by a coarser texture, which survives compression.
    texture = blur(grey, 0.7, 0.5) - blur(grey, 2, 1.25)
    energy, tiled = _cells(texture * texture), jnp.tile(texture, (2, 2))

    def difference(offset: Array) -> Array:
        return _cells(jnp.square(texture - jax.lax.dynamic_slice(tiled, offset, grey.shape)))

    # 0 for an exact copy, and about 1 or more for unrelated or blank cells.
    differences = map_for_platform(difference, offsets)
    fine = jnp.minimum((differences + 0.5) / (2 * energy + 0.5), 1.5)
    wide = blur(fine, 2, 1)
    best = wide.argmin(0)
    fine, differences = (jnp.take_along_axis(x, best[None], 0)[0] for x in (fine, differences))
    measures = jnp.stack([fine, blur(fine, 0.8, 0.5), wide.min(0), differences / 50 + 0.01], -1)
    return jnp.log(measures + 0.02), offsets[best]


def find_matches(
    grey: Float[Array, "n h w"],
) -> tuple[Float[Array, "n h/4 w/4 4"], Int[Array, "n h/4 w/4 2"]]:
    """Compare each cell of grey images in 0..255 with its match: the place that is most like it.

    Returns:
        The mismatch: logarithms of how much the two differ, in the cell and in wider surroundings.
        The offset to the match, in pixels down and to the right, wrapping around the frame.
    """
    return for_each_image(_match, grey)


def features_at_matches(
    features: Float[Array, "n rows columns c"], offsets: Int[Array, "n h/4 w/4 2"], stride: int
) -> Float[Array, "n rows columns c"]:
    """For each cell of a feature map at `stride`, the features at its match."""
    count, height, width, channels = features.shape
    step = stride // CELL
    offsets = (offsets[:, step // 2 :: step, step // 2 :: step] + stride // 2) // stride
    rows = (np.arange(height)[:, None] + offsets[..., 0]) % height
    columns = (np.arange(width) + offsets[..., 1]) % width
    index = (rows * width + columns).reshape(count, height * width, 1)
    flat = features.reshape(count, height * width, channels)
    return jnp.take_along_axis(flat, index, 1, mode="promise_in_bounds").reshape(features.shape)
