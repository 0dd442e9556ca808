"""Random regions to paste: ellipses, polygons, lasso outlines, and shapes that follow objects."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mfcn_jax.augmentation.draws import Draws
from mfcn_jax.augmentation.perturbations import blur
from mfcn_jax.augmentation.planes import Plane, Point, Rgb, Scalar

_CORNERS = 8


def smooth_field(draws: Draws, cells: int, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Noise of about -1..1 that varies `cells` times along each of the last two axes."""
    return jax.image.resize(draws.uniform(-1, 1, (*shape[:-2], cells, cells)), shape, "cubic")


def _outline(draws: Draws, u: Plane, v: Plane) -> Plane:
    """A field that is 1 at the origin and 0 on a circle, a square or a polygon around it."""
    kind = draws.uniform()
    square = kind < 0.15
    corners = jnp.where(square, 4, jnp.floor(3 + (_CORNERS - 2) * draws.uniform() ** 2))
    jitter = jnp.where(square, 0, draws.uniform(-0.15, 0.15, (_CORNERS,)))
    angles = (np.arange(_CORNERS) % corners + jitter) * 2 * np.pi / corners
    cosines, sines = jnp.cos(angles), jnp.sin(angles)
    polygon = jnp.zeros(())
    for i in range(_CORNERS):
        polygon = jnp.maximum(polygon, 1.2 * (cosines[i] * u + sines[i] * v))
    return 1 - jnp.where(kind < 0.4, polygon, jnp.sqrt(u * u + v * v))


def _likeness(draws: Draws, colours: Rgb, centre: Point, radius: Scalar) -> Plane:
    """-1..1: whether a pixel's colour is nearer to those at the centre or to those around it."""
    angles = draws.uniform(0, 2 * np.pi, (14,))
    reach = jnp.concatenate([draws.uniform(0, 0.5, (4,)), draws.uniform(1.2, 2, (10,))]) * radius
    spots = centre[:, None] + reach * jnp.stack([jnp.sin(angles), jnp.cos(angles)])
    rows, columns = jnp.clip(spots, 0, colours.shape[1] - 1).astype(jnp.int32)
    seeds = colours[:, rows, columns]
    distances = sum(jnp.square(colours[c] - seeds[c, :, None, None]) for c in range(3))
    inside, outside = (jnp.sqrt(part.min(0)) for part in jnp.split(distances, [4]))
    return (outside - inside) / (outside + inside + 12)


def random_region(
    draws: Draws, donor: Rgb, centre: Point, radii: tuple[Scalar, Scalar], objects: float
) -> Plane:
    """The alpha of a random region at `centre` of a square donor.

    Its radius lies between `radii` times the side. With the chance `objects`, the outline is drawn
    towards the donor's own edges.
    """
    size = donor.shape[1]
    half = (size + 1) // 2  # The field is smooth, so half the resolution is enough.
    centre, radius = centre / 2, draws.log_uniform(*radii) * half
    angle = jnp.where(draws.chance(0.3), 0, draws.uniform(0, 2 * np.pi))
    stretch = draws.log_uniform(0.6, 1.7)
    y, x = (np.indices((half, half), np.float32) - centre[:, None, None]) / radius
    u = (x * jnp.cos(angle) + y * jnp.sin(angle)) * stretch
    v = (y * jnp.cos(angle) - x * jnp.sin(angle)) / stretch

    def lasso(field: Plane) -> Plane:
        coarse, fine = (smooth_field(draws, cells, field.shape) for cells in (6, 16))
        return field + draws.uniform(0.1, 0.6) * coarse + draws.uniform(0, 0.25) * fine

    def follow_objects(field: Plane) -> Plane:
        colours = jax.image.resize(donor, (3, half, half), "linear")
        return field + 1.3 * blur(_likeness(draws, colours, centre, radius), 1.5, 1.5)

    field = draws.sometimes(0.35, lasso, _outline(draws, u, v))
    field = draws.sometimes(objects, follow_objects, field)
    return _alpha(jax.image.resize(field, (size, size), "linear"))


def cut_out(draws: Draws, alpha: Plane) -> Plane:
    """An object's `alpha` as a hand would trace it: a little inside, outside or astray."""
    level = draws.uniform(0.35, 0.8) + draws.uniform(0, 0.19) * smooth_field(draws, 12, alpha.shape)
    return _alpha(blur(alpha, draws.uniform(0.8, 2), 1.5) - level)


def _alpha(field: Plane) -> Plane:
    """How much of each pixel lies where a smooth field is positive."""
    down, across = jnp.gradient(field)
    # The field over its slope is the distance to the outline, in pixels.
    return jnp.clip(0.5 + field * jax.lax.rsqrt(down * down + across * across + 1e-12), 0, 1)
