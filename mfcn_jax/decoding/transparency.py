"""Making the transparent parts of a picture invisible to a method that looks for outlines."""

import numpy as np
from jaxtyping import Bool, UInt8

from mfcn_jax.decoding.borders import Box

_GRID = 2048  # The longer side at which distances are measured: they take 20 bytes a pixel.


def opaque_part(alpha: UInt8[np.ndarray, "h w"]) -> tuple[Box, Bool[np.ndarray, "h w"]]:
    """The pixels that are at least half as opaque as any, and the box around them."""
    opaque = alpha > alpha.max() // 2
    if not opaque.any():
        return (slice(0, alpha.shape[0]), slice(0, alpha.shape[1])), opaque
    rows, columns = np.flatnonzero(opaque.any(1)), np.flatnonzero(opaque.any(0))
    box = slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
    return box, opaque


def filled(
    colours: UInt8[np.ndarray, "h w 3"], opaque: Bool[np.ndarray, "h w"]
) -> UInt8[np.ndarray, "h w 3"]:
    """`colours`, with each transparent pixel taken from its mirror image in the nearest outline."""
    from scipy import ndimage

    step = -(-max(opaque.shape) // _GRID)
    # Pixels on the outline are often mixed with the background, so they are replaced too.
    known = ndimage.minimum_filter(opaque, 3, mode="nearest")
    if not known[::step, ::step].any():
        return np.where(opaque[..., None], colours, np.uint8(255))
    nearest = ndimage.distance_transform_edt(
        ~known[::step, ::step], return_distances=False, return_indices=True
    )
    result, last = colours.copy(), np.array(opaque.shape)[:, None] - 1
    for top in range(0, len(opaque), 256):
        holes = np.array(np.nonzero(~known[top : top + 256]))
        holes[0] += top
        anchor = step * nearest[:, holes[0] // step, holes[1] // step]
        mirrored = (2 * anchor - holes).clip(0, last)
        source = np.where(known[tuple(mirrored)], mirrored, anchor)
        result[tuple(holes)] = colours[tuple(source)]
    return result
