"""Training-time perturbations of one image: float RGB (3, H, W) in 0..255."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mfcn_jax.augmentation.draws import Draws
from mfcn_jax.augmentation.jpeg import jpeg, round_to_8_bits
from mfcn_jax.augmentation.planes import Label, Rgb
from mfcn_jax.augmentation.settings import Perturb


def blur(image: Float[Array, "*c h w"], sigma: ArrayLike, limit: float) -> Float[Array, "*c h w"]:
    """SciPy's Gaussian filter over the last two axes, for a `sigma` of at most `limit` pixels."""
    reach = int(4 * limit + 0.5)
    offsets = np.arange(-reach, reach + 1, dtype=np.float32)
    weights = jnp.exp(-0.5 * jnp.square(offsets / jnp.maximum(sigma, 1e-3)))
    weights = jnp.where(abs(offsets) <= 4 * jnp.asarray(sigma) + 0.5, weights, 0)
    weights /= weights.sum()
    for axis in -1, -2:
        size = image.shape[axis]
        padded = jnp.pad(
            image, [(reach * (i == axis),) * 2 for i in range(-image.ndim, 0)], "symmetric"
        )
        taps = [jax.lax.slice_in_dim(padded, i, i + size, axis=axis) for i in range(len(offsets))]
        image = sum((weights[i] * tap for i, tap in enumerate(taps)), jnp.zeros(()))
    return image


def add_noise(image: Rgb, key: PRNGKeyArray, snr: ArrayLike) -> Rgb:
    """White Gaussian noise at `snr` dB, with the image's mean square as the signal's power."""
    deviation = jnp.sqrt(jnp.mean(image * image) / 10 ** (jnp.asarray(snr) / 10))
    return image + deviation * jax.random.normal(key, image.shape, image.dtype)


def compress(image: Rgb, draws: Draws, qualities: tuple[int, int]) -> Rgb:
    """JPEG at a random quality, with 4:2:0 chroma two times in three."""
    return jpeg(image, draws.uniform(qualities[0], qualities[1] + 1), draws.chance(2 / 3))


def window_size(crop: int, settings: Perturb) -> int:
    """The side of the square that the host sends, from which `perturb` takes its crop."""
    return math.ceil(crop / min(settings.scale[0], 1))


def _crop(
    image: Rgb, label: Label, draws: Draws, crop: int, scales: tuple[float, float]
) -> tuple[Rgb, Label]:
    if scales == (1, 1):
        return image, label
    scale = draws.log_uniform(*scales)
    corner = draws.uniform(shape=(2,)) * (len(label) - crop / scale)
    image = jax.image.scale_and_translate(
        image, (3, crop, crop), (1, 2), jnp.full(2, scale), -corner * scale, "cubic"
    )
    rows, columns = (corner[:, None] + (np.arange(crop) + 0.5) / scale).astype(jnp.int32)
    return image, label[rows][:, columns]


def perturb(
    image: Rgb, label: Label, key: PRNGKeyArray, crop: int, settings: Perturb
) -> tuple[Rgb, Label]:
    """A random crop of a square image and its label: rescaled, flipped and degraded."""
    draws = Draws(key)
    image, label = _crop(image, label, draws, crop, settings.scale)
    image, label = draws.sometimes(
        settings.flip, lambda both: (both[0][..., ::-1], both[1][..., ::-1]), (image, label)
    )
    sigma, snr = draws.uniform(*settings.blur_sigma), draws.uniform(*settings.noise_snr)
    image = draws.sometimes(settings.blur, lambda x: blur(x, sigma, settings.blur_sigma[1]), image)
    image = draws.sometimes(settings.noise, lambda x: add_noise(x, draws.key(), snr), image)
    image = draws.sometimes(
        settings.jpeg, lambda x: compress(x, draws, settings.jpeg_quality), image
    )
    return round_to_8_bits(image), label
