"""A photo beside its heat map. Pictures are drawn from pixels alone, and carry no metadata."""

import numpy as np
from jaxtyping import Bool, UInt8

from mfcn_jax.decoding.images import resize, shrink
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.evaluation.scores import SPLICED

_STOPS = (0, 128, 255)
_HEAT = np.stack(
    [np.interp(range(256), _STOPS, c) for c in [(90, 230, 255), (20, 50, 190), (140, 60, 40)]], 1
).astype(np.float32)
_OPACITY = np.interp(range(256), _STOPS, (0, 0.55, 0.7)).astype(np.float32)[:, None]
_FOUND, _TRUTH = (255, 255, 255), (0, 229, 255)


def _outline(mask: Bool[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    p = np.pad(mask, 1, "edge")
    return mask & ~(p[:-2, 1:-1] & p[2:, 1:-1] & p[1:-1, :-2] & p[1:-1, 2:])


def side_by_side(
    image: UInt8[np.ndarray, "_ _ 3"],
    levels: UInt8[np.ndarray, "h w"],
    side: int,
    truth: Bool[np.ndarray, "h w"] | None = None,
    outline: bool = True,
) -> bytes:
    """A JPEG of the photo, at most `side` long, beside its map.

    With `outline` a white line marks 0.5. `truth`, if given, is outlined in cyan.
    """
    photo = shrink(image, side)
    levels, opacity = (small := resize(levels, *photo.shape[:2])), _OPACITY[small]
    grey = photo[..., 1:2] * np.float32(0.7)
    overlay = (grey * (1 - opacity) + _HEAT[levels] * opacity).astype(np.uint8)
    if outline:
        overlay[_outline(levels >= SPLICED)] = _FOUND
    if truth is not None:
        overlay[_outline(resize(truth * np.uint8(255), *photo.shape[:2]) > 127)] = _TRUTH
    gap = np.full((len(photo), 4, 3), 255, np.uint8)
    return encode_jpeg(np.hstack([photo, gap, overlay]), 80)
