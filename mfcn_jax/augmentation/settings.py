"""The settings of perturbing and forging. A pair of numbers is a range to draw from."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Perturb:
    """`flip`, `blur`, `noise` and `jpeg` are the chances that an image gets each, in this order."""

    scale: tuple[float, float] = (1.0, 1.0)
    flip: float = 0.5
    blur: float = 0.0
    blur_sigma: tuple[float, float] = (0.3, 1.5)
    noise: float = 0.0
    noise_snr: tuple[float, float] = (20.0, 40.0)
    jpeg: float = 0.0
    jpeg_quality: tuple[int, int] = (50, 100)


@dataclasses.dataclass(frozen=True)
class Forge:
    """Chances: that a photo is `untouched` or `recoloured`, and that a forgery is each other."""

    untouched: float = 0.3
    copy_move: float = 0.3
    objects: float = 0.45
    large: float = 0.2
    warped: float = 0.4
    blended: float = 0.2
    tinted: float = 0.3
    recoloured: float = 0.25
