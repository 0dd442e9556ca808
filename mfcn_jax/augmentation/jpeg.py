"""What a JPEG round trip does to an image, as libjpeg does it, without the entropy coder."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mfcn_jax.augmentation.planes import Rgb

Planes = Float[Array, "*c h w"]

# ITU-T T.81, Annex K.
LUMA = np.array([
    16, 11, 10, 16, 24, 40, 51, 61, 12, 12, 14, 19, 26, 58, 60, 55,
    14, 13, 16, 24, 40, 57, 69, 56, 14, 17, 22, 29, 51, 87, 80, 62,
    18, 22, 37, 56, 68, 109, 103, 77, 24, 35, 55, 64, 81, 104, 113, 92,
    49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99,
], np.int32)  # fmt: skip
CHROMA = np.pad(
    np.array([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], np.int32),
    (0, 4),
    constant_values=99,
).ravel()
_COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
_COSINES[0] /= np.sqrt(2)
DCT = np.kron(_COSINES, _COSINES).astype(np.float32)


def round_to_8_bits(x: Planes) -> Planes:
    return jnp.clip(jnp.floor(x + 0.5), 0, 255)


def _quantize(planes: Planes, table: Int[np.ndarray, "64"], quality: Int[Array, ""]) -> Planes:
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((table * percent + 50) // 100, 1, 255).astype(jnp.float32)
    blocks = (planes - 128).reshape(-1, 8, planes.shape[-1] // 8, 8).swapaxes(1, 2)
    # libjpeg keeps coefficients in eighths, and rounds halves away from zero.
    eighths = jax.lax.round(jnp.matmul(blocks.reshape(-1, 64), 8 * DCT.T, precision="highest"))
    levels = jnp.sign(eighths) * jnp.floor((abs(eighths) + 4 * steps + 0.5) / (8 * steps))
    decoded = jnp.matmul(levels * steps, DCT, precision="highest")
    return round_to_8_bits(decoded.reshape(blocks.shape).swapaxes(1, 2).reshape(planes.shape) + 128)


def _quantize_halved(
    planes: Planes, table: Int[np.ndarray, "64"], quality: Int[Array, ""]
) -> Planes:
    """Average 2 x 2 pixels, quantise, and come back by libjpeg's triangle filter."""
    total = sum(planes[:, i::2, j::2] for i in (0, 1) for j in (0, 1))
    odd = np.arange(planes.shape[2], dtype=np.float32) % 2  # libjpeg dithers its rounding.
    halved = _quantize(jnp.floor((total + 1 + odd[: len(odd) // 2]) / 4), table, quality)
    rows = _double(halved, 1)
    return jnp.floor((_double(rows, 2) + 8 - odd) / 16)


def _double(x: Planes, axis: int) -> Float[Array, "..."]:
    """Twice as long, and four times as large: 3 parts of a sample to 1 of its neighbour."""
    first, last = (jax.lax.slice_in_dim(x, i, i + 1, axis=axis) for i in (0, x.shape[axis] - 1))
    padded = jnp.concatenate([first, x, last], axis)
    neighbours = [jax.lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in (0, 2)]
    return jax.lax.collapse(jnp.stack([3 * x + n for n in neighbours], axis + 1), axis, axis + 2)


def jpeg(image: Rgb, quality: ArrayLike, subsample: ArrayLike = True) -> Rgb:
    """Compress an image at a quality of 1..100, with 4:2:0 chroma or 4:4:4."""
    _, height, width = image.shape
    quality = jnp.asarray(quality, jnp.int32)
    r, g, b = jnp.pad(round_to_8_bits(image), [(0, 0), (0, -height % 16), (0, -width % 16)], "edge")
    # JFIF's colour matrix in libjpeg's fixed point, which float32 holds exactly.
    y = (19595 * r + 38470 * g + 7471 * b) / 65536
    chroma = jnp.stack([32768 * b - 11059 * r - 21709 * g, 32768 * r - 27439 * g - 5329 * b])
    chroma = jnp.floor((chroma + 32767) / 65536) + 128
    cb, cr = jax.lax.cond(subsample, _quantize_halved, _quantize, chroma, CHROMA, quality) - 128
    y = _quantize(round_to_8_bits(y), LUMA, quality)
    rgb = jnp.stack([y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb])
    return round_to_8_bits(rgb)[:, :height, :width]
