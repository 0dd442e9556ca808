"""Reading ground truth, and the probability maps that tools save."""

import io
import os
import zipfile

import numpy as np
from jaxtyping import UInt8

from mfcn_jax.decoding.formats import decode
from mfcn_jax.decoding.images import ArrayLike, as_array, on_white, open_image, upright
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.errors import InputError, Unreadable

WHITE = "white is tampered"
BLACK = "black is tampered"
GREEN = "green over red is tampered"
OBJECTS = "objects are outlined, and nothing is tampered"


def read_mask(source: str | bytes, rule: str = WHITE) -> np.ndarray:
    """A mask file, or its bytes, as bool (H, W) that is true where tampered.

    The mask is cut at half its brightest value, so 0/1, 0/255 and grey rims read alike.
    """
    if rule == OBJECTS:
        return np.zeros(read_objects(source).shape, bool)
    with open_image(source) as file:
        image = upright(file)
        if image.mode == "P" and image.getextrema()[1] == 1 and not _is_grey(image.convert("RGB")):
            values = np.asarray(image)  # A label map: the colours are only for show.
        elif image.mode in ("1", "L", "F") or image.mode.startswith("I"):
            values = np.asarray(image)
        else:
            values = np.asarray(image.convert("RGBA"))
        lossy = file.format in ("JPEG", "WEBP", "AVIF")
    if values.ndim == 3:
        red, green, _, alpha = np.moveaxis(values, 2, 0)
        if rule == GREEN:
            return green > red
        if not _is_grey(values):
            name = "the mask" if isinstance(source, bytes) else source
            raise InputError(
                f"{name} is a colour mask; save it with tampered pixels white on black"
            )
        # A region painted on a transparent layer is in the alpha channel alone.
        painted = alpha.min() < alpha.max() and green.min() == green.max()
        values = alpha if painted else np.minimum(green, alpha) if rule == WHITE else green
    # Small whole numbers label regions, but in a lossy file they are ripples on black.
    labels = values.dtype.kind != "f" and values.max() <= 16
    bright = values > ((16 if lossy else 0) if labels else values.max() / 2)
    return ~bright if rule == BLACK else bright


def read_objects(source: str | bytes) -> np.ndarray:
    """A label map as uint8 (H, W): 0 for the background, and one value for each object."""
    with open_image(source) as file:
        image = upright(file)
        if image.mode == "P":  # PASCAL VOC and its heirs draw 255 around each object.
            return np.asarray(image) % 255
        if file.format != "JPEG" and image.mode == "L":
            return np.asarray(image)
        if image.mode.startswith("I"):
            values = np.asarray(image)
            ranks = np.searchsorted(np.union1d(values, [0]), values)
            return np.where(ranks < 256, ranks, 0).astype(np.uint8)
    return read_mask(source).astype(np.uint8)


def _is_grey(image: object) -> bool:
    red, green, blue = np.moveaxis(np.asarray(image), 2, 0)[:3]
    brightest, darkest = (
        np.maximum(np.maximum(red, green), blue),
        np.minimum(np.minimum(red, green), blue),
    )
    # Published masks have a few tinted pixels on their rims.
    return bool(np.count_nonzero(brightest - darkest > 64) <= np.count_nonzero(brightest > 64) / 4)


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
    if raster.indices is not None and raster.indices.max() == 1 and not _is_grey(raster.values):
        return to_levels(raster.indices)  # A label map, whose colours are only for show.
    binary = raster.values.dtype.kind != "f" and raster.values.max() == 1 and not ours
    levels = to_levels(raster.values) if binary else raster.levels(path)
    if levels.shape[2] == 1:
        return levels[..., 0]
    rgb = on_white(levels)
    if not _is_grey(rgb):
        raise InputError(f"{path} is a colour picture, not a map of probabilities")
    return to_levels(rgb[..., 1], ours)
