"""Reading ground truth: the masks of datasets, and the label maps that annotation tools write."""

import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from mfcn_jax.decoding.formats import decode
from mfcn_jax.decoding.raster import Raster, is_grey
from mfcn_jax.decoding.sources import file_bytes, name_of
from mfcn_jax.errors import InputError

# A run records these words, and compares them when it resumes.
WHITE = "white is tampered"
BLACK = "black is tampered"
GREEN = "green over red is tampered"
OBJECTS = "objects are outlined, and nothing is tampered"
POLARITIES = {"white": WHITE, "black": BLACK, "green": GREEN}

_LABELS = 16  # Whole numbers up to this one number regions; they are not shades of grey.
_IGNORED = (255, 65535)  # What segmentation tools write where the annotator was unsure.
_ADVICE = "save it with tampered pixels white on black"

Mask = Bool[np.ndarray, "h w"]
Plane = Shaped[np.ndarray, "h w"]


class ColourMask(InputError):
    """A mask whose colours have no meaning without its dataset's rule."""


def read_mask(source: str | bytes, rule: str = WHITE) -> Mask:
    """A mask file, or its bytes, as an array that is true where tampered.

    Raises `InputError` for a mask that can be read in more than one way.
    """
    if rule == OBJECTS:
        return np.zeros(read_objects(source).shape, bool)
    name, content = name_of(source, "mask"), file_bytes(source)
    raster = decode(content, name)
    if rule == GREEN:
        if is_grey(raster.values, raster.white or 255):
            raise InputError(f"{name} is grey, but its rule is that {GREEN}")
        return raster.values[..., 1] > raster.values[..., 0]
    values = _plane(raster, rule, name)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds values that are not finite; {_ADVICE}")
        if (values != np.rint(values)).any():
            return (values > values.max() / 2) ^ (rule == BLACK)
    top = values.max()
    if top <= _LABELS:
        lossless_webp = content[12:16] == b"VP8L"
        lossy = raster.format in ("JPEG", "MPO", "WEBP", "AVIF", "HEIF") and not lossless_webp
        bright = _numbered_regions(values, lossy, name)
    else:
        bright = values > top // 2
        if rule == WHITE and np.count_nonzero(values) > np.count_nonzero(bright):
            bright = _with_dim_areas(values, bright, name)
    return ~bright if rule == BLACK else bright


def _plane(raster: Raster, rule: str, name: str) -> Plane:
    """The one channel that holds the mask."""
    values = raster.values
    if values.shape[2] == 1:
        return values[..., 0]
    colours = np.moveaxis(values[..., : 1 if values.shape[2] == 2 else 3], 2, 0)
    shade = brightest = colours[len(colours) // 2]
    coloured = False
    if not all(np.array_equal(channel, shade) for channel in colours[::2]):
        brightest = np.maximum(np.maximum(colours[0], shade), colours[2])
        coloured = not is_grey(values, raster.white or 255)
        if raster.indices is not None and _is_label_map(raster.indices, brightest, coloured):
            return raster.indices
        if shade.max() <= brightest.max() / 2:  # Such as labels in the red channel alone.
            shade = brightest
    alpha = values[..., -1] if values.shape[2] in (2, 4) else None
    if alpha is not None and alpha.min() == alpha.max():
        alpha = None
    # A region that was painted on a transparent layer is in the alpha channel alone.
    if alpha is not None and (shade.min() == shade.max() or not brightest[alpha > 0].any()):
        return alpha
    if coloured:
        shade = brightest if alpha is None else np.minimum(brightest, alpha)
        if rule != WHITE or not _is_one_colour_on_black(colours, shade):
            raise ColourMask(f"{name} is a colour mask; {_ADVICE}")
    return shade if alpha is None or rule != WHITE else np.minimum(shade, alpha)


def _is_label_map(indices: Plane, brightest: Plane, coloured: bool) -> bool:
    """Whether a palette's colours are only for show, as in PASCAL VOC and the tools after it."""
    present = np.unique(indices)
    labels = present[~np.isin(present, _IGNORED)]
    if not len(labels) or labels[-1] > _LABELS or brightest[indices > 0].min(initial=1) == 0:
        return False
    on_black = not brightest[indices == 0].any() and labels[0] == 0
    return (coloured and (on_black or present[-1] == 1)) or (on_black and present[-1] in _IGNORED)


def _is_one_colour_on_black(colours: Shaped[np.ndarray, "3 h w"], shade: Plane) -> bool:
    painted = colours[:, shade > shade.max() / 2].astype(np.float32)
    if not painted.size or shade.min() > shade.max() / 8:
        return False
    hues = painted / painted.max(0)
    strays = abs(hues - np.median(hues, 1, keepdims=True)).max(0) > 0.35
    # Anything else that is not black would be a second, darker colour.
    dim = (shade > shade.max() / 4) & (shade <= shade.max() / 2)
    return bool(strays.mean() < 0.01 and np.count_nonzero(_flat(shade) & dim) < 16)


def _numbered_regions(values: Plane, lossy: bool, name: str) -> Mask:
    low, top = values.min(), values.max()
    if lossy and low < top:
        raise InputError(f"{name} holds labels up to {top}, which a lossy format blurs; {_ADVICE}")
    if 0 < low < top:
        raise InputError(f"{name} holds labels {low} to {top}, and no background of 0; {_ADVICE}")
    return values > (_LABELS if lossy else 0)


def _flat(values: Plane) -> Mask:
    """The pixels that equal their four neighbours: the inside of regions, but no soft edge."""
    flat = np.zeros(values.shape, bool)
    inner = values[1:-1, 1:-1]
    flat[1:-1, 1:-1] = (inner == values[:-2, 1:-1]) & (inner == values[2:, 1:-1])
    flat[1:-1, 1:-1] &= (inner == values[1:-1, :-2]) & (inner == values[1:-1, 2:])
    return flat


def _with_dim_areas(values: Plane, bright: Mask, name: str) -> Mask:
    """The mask, where some pixels are neither black nor bright.

    Soft edges and noise are cut at half. Areas of one dim value were drawn on purpose.
    """
    dim = (values > 0) & ~bright
    dims, flats = np.count_nonzero(dim), values[dim & _flat(values)]
    if len(flats) < max(0.2 * dims, 1) or np.count_nonzero(values == 0) < 0.02 * values.size:
        return bright
    present = np.unique(values[values > 0])
    labels = present[~np.isin(present, _IGNORED)]
    if labels[-1] <= max(_LABELS, 2 * len(labels)) and labels[-1] < 200:
        regions = (values > 0) & (values <= labels[-1])
        if len(labels) == len(present) or _is_rim(values > labels[-1], regions):
            return regions
    elif len(present) > _LABELS:  # A wide, soft edge has flat steps, but each is small.
        shades, counts = np.unique(flats, return_counts=True)
        if counts.max() < 0.2 * dims or shades[counts.argmax()] <= _LABELS:
            return bright
    shown = ", ".join(f"{value:g}" for value in np.unique([0, *np.unique(flats)[:4], present[-1]]))
    raise InputError(f"{name} is ambiguous, with areas of the values {shown}; {_ADVICE}")


def _is_rim(ignored: Mask, regions: Mask) -> bool:
    """Whether `ignored` is a thin band along `regions`, and so no region of its own."""
    from scipy import ndimage

    reach = max(6, max(regions.shape) // 64)
    near = ndimage.maximum_filter(regions, 2 * reach + 1)
    outside = ndimage.maximum_filter(~(regions | ignored), 2 * reach + 1)
    return bool((near & outside)[ignored].mean() >= 0.8)


def read_objects(source: str | bytes) -> UInt8[np.ndarray, "h w"]:
    """A label map: 0 for the background, and one value for each object."""
    raster = decode(file_bytes(source), name_of(source, "label map"))
    if raster.indices is not None:  # PASCAL VOC and its heirs draw 255 around each object.
        return (raster.indices % 255).astype(np.uint8)
    values = raster.values[..., 0]
    if raster.values.shape[2] > 1 or raster.format == "JPEG" or values.dtype.kind == "f":
        return read_mask(source).astype(np.uint8)
    if values.dtype == np.uint8:
        return values
    ranks = np.searchsorted(np.union1d(values, [0]), values)
    return np.where(ranks < 256, ranks, 0).astype(np.uint8)
