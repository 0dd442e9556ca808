"""The paper's edge-enhanced inference, for every threshold at once."""

import numpy as np
from jaxtyping import Shaped

SURFACE, ENHANCED = METHODS = ("surface", "edge-enhanced")


def enhance(
    surface: Shaped[np.ndarray, "h w"], edge: Shaped[np.ndarray, "h w"]
) -> Shaped[np.ndarray, "h w"]:
    """The map whose cut at any t is `(surface >= t) & fill_holes(edge >= t)`.

    Filling the holes at every level is the greyscale reconstruction by erosion. A region that
    touches the image's side has an open contour, so the surface closes it along that side.
    """
    from skimage.morphology import reconstruction

    inner = np.s_[1:-1, 1:-1]
    closed = np.maximum(edge, surface)
    closed[inner] = edge[inner]
    seed = closed.copy()
    seed[inner] = closed.max()
    cross = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
    return np.minimum(surface, reconstruction(seed, closed, "erosion", cross).astype(surface.dtype))
