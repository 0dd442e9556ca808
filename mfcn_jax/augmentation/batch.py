"""From the batch that the host sends to the one that the network sees."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt8

from mfcn_jax.augmentation.forging import forge
from mfcn_jax.augmentation.perturbations import perturb
from mfcn_jax.augmentation.planes import Label, Rgb
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.runtime.batching import for_each_image

A = TypeVar("A", np.ndarray, Array)


class Batch(NamedTuple, Generic[A]):
    """Square windows of images, as NumPy or JAX arrays.

    Attributes:
        label: see `labels`. For a photo to be forged, the alpha of an object in 0..255.
        donor: the RGB and such an alpha of a second photo, or None when nothing is forged.
        forged: true for an untouched photo that is there to be forged.
    """

    image: UInt8[A, "n s s 3"]
    label: UInt8[A, "n s s"]
    donor: UInt8[A, "n s s 4"] | None
    forged: Bool[A, " n"]


def augment(
    batch: Batch, key: PRNGKeyArray, crop: int, perturbing: Perturb, forging: Forge
) -> tuple[UInt8[Array, "n crop crop 3"], UInt8[Array, "n crop crop"], Int[Array, " n"]]:
    """The images, their labels, and the index in `forging.KINDS` of what was forged in each."""

    def planes(image: UInt8[Array, "s s c"]) -> Rgb:
        return image.transpose(2, 0, 1).astype(jnp.float32)

    def augment_one(pair: tuple[Batch, Array]) -> tuple[Array, Array, Array]:
        one, (forge_key, perturb_key) = pair
        image, label, kind = planes(one.image), one.label, jnp.zeros((), jnp.int32)
        if (donor := one.donor) is not None:

            def forged() -> tuple[Rgb, Label, Int[Array, ""]]:
                host = jnp.concatenate([image, label[None]])
                result, mask, kind = forge(host, planes(donor), forge_key, forging)
                return result, mask.astype(jnp.uint8), kind

            image, label, kind = jax.lax.cond(one.forged, forged, lambda: (image, label, kind))
        image, label = perturb(image, label, perturb_key, crop, perturbing)
        return image.astype(jnp.uint8).transpose(1, 2, 0), label, kind

    return for_each_image(augment_one, (batch, jax.random.split(key, (len(batch.image), 2))))
