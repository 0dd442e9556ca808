"""Forging one splice or copy-move from untouched photos: float RGB (3, S, S) in 0..255."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcn_jax.ops.draws import Draws
from mfcn_jax.ops.jpeg import to_levels
from mfcn_jax.ops.perturbations import add_noise, blur, compress
from mfcn_jax.ops.regions import random_region, smooth_field
from mfcn_jax.ops.settings import Forge

KINDS = ("untouched", "splice", "copy-move")


def _history(image: Array, key: Array) -> Array:
    """What a camera and earlier saves might have done: tone, sharpness, noise and compression."""
    draws = Draws(key, 24)

    def tone(x: Array) -> Array:
        grey = (x[0] + x[1] + x[2]) / 3
        x = grey + draws.uniform(0.5, 1.5) * (x - grey)
        gains = draws.uniform(0.88, 1.12, (3, 1, 1)) * draws.uniform(0.7, 1.2)
        return x * gains + draws.uniform(-20, 15)

    def sharpness(x: Array) -> Array:
        return x + draws.uniform(-1, 1.5) * (x - blur(x, draws.uniform(0.5, 1), 1))

    image = draws.sometimes(0.6, tone, image)
    image = draws.sometimes(0.35, sharpness, image)
    image = draws.sometimes(0.12, lambda x: add_noise(x, draws.key(), draws.uniform(28, 45)), image)
    return to_levels(draws.sometimes(0.6, lambda x: compress(x, draws, (60, 98)), image))


def _warp(image: Array, draws: Draws, origin: Array, target: Array) -> Array:
    """Move `origin` to `target`, and rotate, resize and deform about it. Outside is mirrored."""
    size = image.shape[1]
    angle = draws.chance(0.5) * draws.uniform(-1, 1) ** 3 * np.pi
    zoom, deform = draws.log_uniform(0.7, 1.5), draws.chance(0.3)
    y, x = (np.indices((size, size), np.float32) - target[:, None, None]) / zoom
    x *= 1 + deform * draws.uniform(-0.25, 0.25)
    at = jnp.stack(
        [y * jnp.cos(angle) - x * jnp.sin(angle), x * jnp.cos(angle) + y * jnp.sin(angle)]
    )
    at += origin[:, None, None] + deform * 0.03 * size * smooth_field(draws, 3, (2, size, size))
    at = jnp.clip(size - 1 - abs(size - 1 - abs(at)), 0, size - 1.001)
    (row, column), (down, across) = at.astype(jnp.int32), at - jnp.floor(at)
    # One gather of packed pixels for each corner costs a third of one for each channel.
    red, green, blue = image.astype(jnp.int32)
    packed = (red | green << 8 | blue << 16).ravel()
    shifts = np.array([0, 8, 16], np.int32)[:, None, None]
    result = jnp.zeros(())
    for i, row_weight in enumerate([1 - down, down]):
        for j, column_weight in enumerate([1 - across, across]):
            corner = packed.at[(row + i) * size + column + j].get(mode="promise_in_bounds")
            result += row_weight * column_weight * (corner >> shifts & 255).astype(jnp.float32)
    return result


def _shift(image: Array, origin: Array, target: Array) -> Array:
    """Move `origin` to `target`, by whole pixels and at most half the side. Outside is mirrored."""
    margin = image.shape[1] // 2
    row, column = (margin + origin - target).astype(jnp.int32)
    padded = jnp.pad(image, [(0, 0), (margin, margin), (margin, margin)], "symmetric")
    return jax.lax.dynamic_slice(padded, (0, row, column), image.shape)


def forge(host: Array, donor: Array, key: Array, settings: Forge) -> tuple[Array, Array, Array]:
    """The image, its bool (S, S) mask, and the index in `KINDS` of what was done.

    The mask holds the pixels that are more donor than host. A host that stays untouched gets the
    same kind of history as one that does not, so that the history tells nothing.
    """
    draws = Draws(key, 440)
    host = _history(host, draws.key())
    copied = draws.chance(settings.copy_move)

    def paste(_: object) -> tuple[Array, Array]:
        source = jax.lax.cond(copied, lambda: host, lambda: _history(donor, draws.key()))
        source = draws.sometimes(0.25, lambda x: x[..., ::-1], source)
        # The piece comes from the middle, where objects are and where it is seldom mirrored.
        size, origin, angle = (
            host.shape[1],
            draws.uniform(0.3, 0.7, (2,)),
            draws.uniform(0, 2 * np.pi),
        )
        target = origin + draws.uniform(0.18, 0.45) * jnp.stack([jnp.sin(angle), jnp.cos(angle)])
        move = origin * size, jnp.clip(target, 0.05, 0.95) * size
        warped = draws.chance(settings.warped)
        source = jax.lax.cond(
            warped, lambda x: _warp(x, draws, *move), lambda x: _shift(x, *move), source
        )
        alpha = random_region(draws, source, move[1], settings.objects)
        alpha = jnp.where(draws.chance(0.4), alpha > 0.5, alpha)  # Cut without antialiasing.
        alpha = draws.sometimes(
            settings.blended, lambda a: blur(a, draws.uniform(0.5, 2), 2), alpha
        )
        # Forgers pick or tint a donor to suit its new place.
        gap = ((host - source) * alpha).sum((1, 2), keepdims=True) / (alpha.sum() + 1)
        source += draws.chance(0.3) * draws.uniform(0, 0.7) * gap
        return to_levels(host + alpha * (source - host)), alpha > 0.5

    untouched = host, jnp.zeros(host.shape[1:], bool)
    image, mask = draws.sometimes(1 - settings.untouched, paste, untouched)
    found = mask.any()
    return jnp.where(found, image, host), mask, found * (1 + copied.astype(jnp.int32))
