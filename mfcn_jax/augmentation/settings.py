"""The settings of perturbing and forging. A pair of numbers is a range to draw from."""

import dataclasses
from typing import Annotated

from mfcn_jax.limits import Chance, between

Scale = Annotated[float, between(0.25, 4)]
Sigma = Annotated[float, between(0, 8)]
Decibels = Annotated[float, between(0, 100)]
Quality = Annotated[int, between(1, 100)]


@dataclasses.dataclass(frozen=True)
class Perturb:
    """`flip`, `blur`, `noise` and `jpeg` are the chances that an image gets each, in this order."""

    scale: tuple[Scale, Scale] = (1.0, 1.0)
    flip: Chance = 0.5
    blur: Chance = 0.0
    blur_sigma: tuple[Sigma, Sigma] = (0.3, 1.5)
    noise: Chance = 0.0
    noise_snr: tuple[Decibels, Decibels] = (20.0, 40.0)
    jpeg: Chance = 0.0
    jpeg_quality: tuple[Quality, Quality] = (50, 100)


@dataclasses.dataclass(frozen=True)
class Forge:
    """Chances: that a photo is `untouched` or `recoloured`, and that a forgery is of each kind."""

    untouched: Chance = 0.3
    copy_move: Chance = 0.3
    objects: Chance = 0.45
    large: Chance = 0.2
    warped: Chance = 0.4
    blended: Chance = 0.2
    tinted: Chance = 0.3
    recoloured: Chance = 0.25
