"""From the batch that the host sends to the one that the network sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcn_jax.augmentation.forging import forge
from mfcn_jax.augmentation.perturbations import perturb
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.runtime.batching import for_each_image


class Batch(NamedTuple):
    """Square windows of images, as NumPy or JAX arrays.

    Attributes:
        image: uint8 (N, S, S, 3).
        label: uint8 (N, S, S). For a photo to be forged: the cover of an object, 0..255.
        donor: uint8 (N, S, S, 4), RGB and such a cover, or None when nothing is forged.
        forged: bool (N,), true for an untouched photo that is there to be forged.
    """

    image: Any
    label: Any
    donor: Any
    forged: Any


def augment(
    batch: Batch, key: Array, crop: int, perturbing: Perturb, forging: Forge
) -> tuple[Array, Array, Array]:
    """uint8 images (N, crop, crop, 3), their labels, and the kind (N,) of what was forged."""

    def planes(image: Array) -> Array:
        return image.transpose(2, 0, 1).astype(jnp.float32)

    def augment_one(pair: tuple[Batch, Array]) -> tuple[Array, Array, Array]:
        one, (forge_key, perturb_key) = pair
        image, label, kind = planes(one.image), one.label, jnp.zeros((), jnp.int32)
        if (donor := one.donor) is not None:

            def forged() -> tuple[Array, Array, Array]:
                host = jnp.concatenate([image, label[None]])
                result, mask, kind = forge(host, planes(donor), forge_key, forging)
                return result, mask.astype(jnp.uint8), kind

            image, label, kind = jax.lax.cond(one.forged, forged, lambda: (image, label, kind))
        image, label = perturb(image, label, perturb_key, crop, perturbing)
        return image.astype(jnp.uint8).transpose(1, 2, 0), label, kind

    return for_each_image(augment_one, (batch, jax.random.split(key, (len(batch.image), 2))))
