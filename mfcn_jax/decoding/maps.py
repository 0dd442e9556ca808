"""Reading the probability maps that tools return and save."""

import io
import os
import zipfile

import numpy as np
from jaxtyping import UInt8

from mfcn_jax.decoding.formats import decode
from mfcn_jax.decoding.images import ArrayLike, as_array, on_white
from mfcn_jax.decoding.raster import is_grey
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.errors import InputError, Unreadable


def to_levels(probability: ArrayLike, ours: bool = False) -> UInt8[np.ndarray, "*shape"]:
    """A map as it is saved and scored: uint8 round(255 p), where 128 and up is spliced.

    Floats and bool hold 0..1, uint16 holds 0..65535, and other whole numbers 0..255. Whole numbers
    that are all 0 or 1 are a mask.

    Args:
        ours: the map is known to hold levels, so a 1 in it is a probability of 1/255.
    """
    values = as_array(probability, "a map")
    if not values.size or (ours and values.dtype == np.uint8):
        return values.astype(np.uint8, copy=False)
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" or high <= 1:
        top = 1
    else:
        top = 65535 if values.dtype.name == "uint16" and high > 255 else 255
    if not (low >= 0 and high <= top):
        raise InputError(f"a map of {values.dtype} holds 0..{top}, not {low}..{high}")
    if top == 255:
        return values.astype(np.uint8, copy=False)
    return np.rint(values * np.float32(255 / top)).astype(np.uint8)


def read_map(path: str, ours: bool = False) -> UInt8[np.ndarray, "h w"]:
    """A saved map as levels: a grey image, or an `.npz` whose array `map` holds 0..1.

    Args:
        ours: as for `to_levels`.
    """
    content = file_bytes(path)
    if os.path.splitext(path)[1].lower() == ".npz":
        try:
            with np.load(io.BytesIO(content)) as archive:
                return to_levels(archive["map"].squeeze(), ours)
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise Unreadable(f"{path} holds no usable array 'map': {error}") from error
    raster = decode(content, path)
    if raster.indices is not None and raster.indices.max() == 1 and not is_grey(raster.values):
        return to_levels(raster.indices)  # A label map, whose colours are only for show.
    binary = raster.values.dtype.kind != "f" and raster.values.max() == 1 and not ours
    levels = to_levels(raster.values) if binary or raster.white is None else raster.levels(path)
    if levels.shape[2] == 1:
        return levels[..., 0]
    rgb = on_white(levels)
    if not is_grey(rgb):
        raise InputError(f"{path} is a colour picture, not a map of probabilities")
    return to_levels(rgb[..., 1], ours)
