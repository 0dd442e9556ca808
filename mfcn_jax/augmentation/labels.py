"""Labels: uint8 (..., H, W), each pixel `AUTHENTIC`, `TAMPERED` or `PADDING`."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt8

AUTHENTIC, TAMPERED, PADDING = 0, 1, 2


def _dilate(mask: Bool[Array, "*n h w"], radius: int) -> Bool[Array, "*n h w"]:
    for axis in mask.ndim - 2, mask.ndim - 1:
        size = mask.shape[axis]
        padded = jnp.pad(
            mask, [(radius, radius) if i == axis else (0, 0) for i in range(mask.ndim)]
        )
        shifts = (
            jax.lax.slice_in_dim(padded, i, i + size, axis=axis) for i in range(2 * radius + 1)
        )
        mask = functools.reduce(jnp.logical_or, shifts)
    return mask


def edge_label(label: UInt8[Array, "*n h w"], width: int) -> Bool[Array, "*n h w"]:
    """The band, `width` pixels to each side, where the dilated mask meets the dilated background.

    Neither the frame nor padding is background, so they draw no edge.
    """
    return _dilate(label == TAMPERED, width) & _dilate(label == AUTHENTIC, width)
