"""Forging one splice or copy-move from untouched photos, each a square."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from mfcn_jax.augmentation.draws import Draws
from mfcn_jax.augmentation.jpeg import round_to_8_bits
from mfcn_jax.augmentation.perturbations import add_noise, blur, compress
from mfcn_jax.augmentation.planes import Plane, Point, Rgb, Rgba
from mfcn_jax.augmentation.regions import cut_out, random_region, smooth_field
from mfcn_jax.augmentation.settings import Forge

KINDS = ("untouched", "splice", "copy-move")


def _recolour(image: Rgb, draws: Draws) -> Rgb:
    """Turn the hues and raise the contrast, so that a vivid colour is no sign of a paste."""
    grey = (image[0] + image[1] + image[2]) / 3
    angle = draws.chance(0.5) * draws.uniform(-1, 1) ** 3 * np.pi
    across = (jnp.roll(image, 1, 0) - jnp.roll(image, -1, 0)) / np.float32(np.sqrt(3))
    colour = jnp.cos(angle) * (image - grey) + jnp.sin(angle) * across
    grey += draws.uniform(-0.15, 0.4) * (grey - grey.mean())
    return jnp.clip(grey + draws.log_uniform(0.7, 2) * colour, 0, 255)


def _history(image: Rgb, key: PRNGKeyArray, recoloured: float) -> Rgb:
    """What a camera and earlier saves might have done: tone, sharpness, noise and compression."""
    draws = Draws(key)

    def tone(x: Rgb) -> Rgb:
        gains = draws.uniform(0.9, 1.1, (3, 1, 1)) * draws.uniform(0.7, 1.2)
        return x * gains + draws.uniform(-20, 15)

    def sharpness(x: Rgb) -> Rgb:
        return x + draws.uniform(-1, 2) * (x - blur(x, draws.uniform(0.5, 1), 1))

    image = draws.sometimes(recoloured, lambda x: _recolour(x, draws), image)
    image = draws.sometimes(0.45, tone, image)
    image = draws.sometimes(0.5, sharpness, image)
    image = draws.sometimes(0.2, lambda x: add_noise(x, draws.key(), draws.uniform(30, 48)), image)
    return round_to_8_bits(draws.sometimes(0.6, lambda x: compress(x, draws, (60, 98)), image))


def _warp(image: Rgba, draws: Draws, origin: Point, target: Point) -> Rgba:
    """Move `origin` to `target`, and turn, resize, flip and deform about it."""
    size = image.shape[1]
    angle = draws.chance(0.35) * draws.uniform(-1, 1) ** 3 * np.pi
    zoom, deform = draws.log_uniform(0.6, 1.5) ** draws.chance(0.65), draws.chance(0.2)
    y, x = (np.indices((size, size), np.float32) - target[:, None, None]) / zoom
    x *= 1 + deform * draws.uniform(-0.25, 0.25) - 2 * draws.chance(0.15)
    at = jnp.stack(
        [y * jnp.cos(angle) - x * jnp.sin(angle), x * jnp.cos(angle) + y * jnp.sin(angle)]
    )
    at += origin[:, None, None] + deform * 0.03 * size * smooth_field(draws, 3, (2, size, size))
    inside = ((at >= 0) & (at <= size - 1)).all(0)
    at = jnp.clip(size - 1 - abs(size - 1 - abs(at)), 0, size - 1.001)
    (row, column), (down, across) = at.astype(jnp.int32), at - jnp.floor(at)
    # One gather of packed pixels for each corner costs a quarter of one for each plane.
    red, green, blue, outline = image.astype(jnp.int32)
    packed = (red | green << 8 | blue << 16 | outline << 24).ravel()
    shifts = np.array([0, 8, 16, 24], np.int32)[:, None, None]
    result = jnp.zeros(())
    for i, row_weight in enumerate([1 - down, down]):
        for j, column_weight in enumerate([1 - across, across]):
            corner = packed.at[(row + i) * size + column + j].get(mode="promise_in_bounds")
            result += row_weight * column_weight * (corner >> shifts & 255).astype(jnp.float32)
    return result.at[3].multiply(inside)


def _shift(image: Rgba, origin: Point, target: Point) -> Rgba:
    """Move `origin` to `target`, by whole pixels and at most half the side."""
    margin = image.shape[1] // 2
    row, column = (margin + origin - target).astype(jnp.int32)
    margins = [(0, 0), (margin, margin), (margin, margin)]
    colours, outline = jnp.pad(image[:3], margins, "symmetric"), jnp.pad(image[3:], margins)
    padded = jnp.concatenate([colours, outline])
    return jax.lax.dynamic_slice(padded, (0, row, column), image.shape)


def _centre(outline: Plane) -> Point:
    """The (row, column) of a plane's centre of mass."""
    places = np.arange(len(outline), dtype=np.float32)
    return jnp.stack([outline.sum(1) @ places, outline.sum(0) @ places]) / (outline.sum() + 1)


def forge(
    host: Rgba, donor: Rgba, key: PRNGKeyArray, settings: Forge
) -> tuple[Rgb, Bool[Array, "h w"], Int[Array, ""]]:
    """The RGB image, its mask, and the index in `KINDS` of what was done.

    The fourth plane of `host` and `donor` outlines an object to cut out, or is zero. The mask holds
    the pixels that are more donor than host. A host that stays untouched gets the same kind of
    history as one that does not, so that the history tells nothing.
    """
    draws = Draws(key)
    size, copied = host.shape[1], draws.chance(settings.copy_move)
    outline = jnp.where(copied, draws.chance(0.5) * host[3], donor[3])
    history = partial(_history, recoloured=settings.recoloured)
    host = history(host[:3], draws.key())

    def paste(_: object) -> tuple[Rgb, Bool[Array, "h w"]]:
        source = jax.lax.cond(copied, lambda: host, lambda: history(donor[:3], draws.key()))
        # Other pieces come from the middle, where objects are and where it is seldom mirrored.
        outlined = outline.any()
        origin = jnp.where(outlined, _centre(outline), size * draws.uniform(0.3, 0.7, (2,)))
        large = draws.chance(settings.large) & ~copied  # Most of these run out of the frame.
        radii = 0.08 + 0.22 * large, 0.55 - 0.27 * copied
        angle = draws.uniform(0, 2 * np.pi)
        reach = draws.uniform(0, 0.33) + 0.16 * copied + 0.15 * large
        target = origin + size * reach * jnp.stack([jnp.sin(angle), jnp.cos(angle)])
        move = origin, jnp.clip(target, 0.05 * size, 0.95 * size)
        moved = jax.lax.cond(
            draws.chance(settings.warped ** (1 + 0.5 * copied)),
            lambda x: _warp(x, draws, *move),
            lambda x: _shift(x, *move),
            jnp.concatenate([source, outline[None]]),
        )
        source = moved[:3]
        alpha = jax.lax.cond(
            outlined,
            lambda: cut_out(draws, moved[3] / 255),
            lambda: random_region(draws, source, move[1], radii, settings.objects),
        )
        alpha = jnp.where(draws.chance(0.35), alpha > 0.5, alpha)  # Cut without antialiasing.
        alpha = draws.sometimes(
            settings.blended, lambda a: blur(a, draws.log_uniform(0.4, 2), 2), alpha
        )
        # Forgers pick or tint a donor to suit its new place.
        gap = ((host - source) * alpha).sum((1, 2), keepdims=True) / (alpha.sum() + 1)
        source += draws.chance(settings.tinted * (1 - 0.8 * copied)) * draws.uniform(0, 0.9) * gap
        return round_to_8_bits(host + alpha * (source - host)), alpha > 0.5

    untouched = host, jnp.zeros(host.shape[1:], bool)
    image, mask = draws.sometimes(1 - settings.untouched, paste, untouched)
    found = mask.any()
    return jnp.where(found, image, host), mask, found * (1 + copied.astype(jnp.int32))
