"""TIFF through tifffile, which reads every depth and layout that Pillow misreads or refuses."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from jaxtyping import Shaped

from mfcn_jax.decoding.raster import SIDEWAYS, Raster, Unsupported, check_size, turned

if TYPE_CHECKING:
    from tifffile import TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
_COLOURS = {WHITE_IS_ZERO: 1, GREY: 1, PALETTE: 1, RGB: 3, CMYK: 4}
JPEG = (6, 7, 33007, 34892)
_PREMULTIPLIED, _ALPHA = 1, 2
_MOST_PAGES = 10_000  # Counting stops here: a file's pages may form a loop.


@contextlib.contextmanager
def main_page(file: BinaryIO, name: str) -> Iterator[tuple["TiffPage", int]]:
    """The first page that is no thumbnail or transparency mask, and how many such there are."""
    import tifffile

    file.seek(0)
    # Microscopy flavours change how pages are counted and shaped.
    with tifffile.TiffFile(file, is_ome=False, is_lsm=False, is_scanimage=False) as tiff:
        first = tiff.pages.first
        if first.is_dng:
            raise Unsupported.variant(name, "TIFF", "a camera's raw file")
        pages = [page.aspage() for page in itertools.islice(tiff.pages, _MOST_PAGES)]
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
        if not pages and first.subifds:
            raise Unsupported.variant(name, "TIFF", "its pages are only previews")
        page = pages[0] if pages else first
        check_size(name, page.imagelength, page.imagewidth)
        yield page, max(len(pages), 1)


def _orientation(page: "TiffPage") -> int:
    return int(page.tags.valueof("Orientation", 1))


def displayed_size(file: BinaryIO, name: str) -> tuple[int, int]:
    with main_page(file, name) as (page, _):
        size = page.imagelength, page.imagewidth
        return size[::-1] if _orientation(page) in SIDEWAYS else size


def decode(file: BinaryIO, name: str) -> Raster:
    with main_page(file, name) as (page, frames):
        if problem := _unsupported(page):
            raise Unsupported.variant(name, "TIFF", problem)
        # The axes are planes, depth, rows, columns and interleaved samples. Of a volume, one slice.
        stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, 2)
        values = turned(
            values.view(np.uint8) if values.dtype == bool else values, _orientation(page)
        )
        frames *= page.imagedepth
        if page.photometric == PALETTE:
            return Raster(_look_up(page, values), 255, values[..., 0], "TIFF", frames=frames)
        white = _white(page, values)
        with np.errstate(all="ignore"):  # Floats outside 0..1 are refused when they are scaled.
            return Raster(_colours(page, values, white), white, format="TIFF", frames=frames)


def _photometric(page: "TiffPage") -> int:
    """What the decoded samples mean: the JPEG decoder has turned interleaved YCbCr into RGB."""
    converted = page.photometric == YCBCR and page.compression in JPEG and page.planarconfig == 1
    return RGB if converted else page.photometric


def _unsupported(page: "TiffPage") -> str | None:
    import tifffile

    colours = _COLOURS.get(_photometric(page))
    if colours is None or page.samplesperpixel < colours or page.tags.valueof("InkSet", 1) != 1:
        return f"its colour space is {getattr(page.photometric, 'name', page.photometric)}"
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        return f"its compression is {getattr(page.compression, 'name', page.compression)}"
    if page.dtype is None or page.dtype.kind not in "buif" or np.ndim(page.bitspersample):
        return f"its samples have {page.bitspersample} bits in format {page.sampleformat}"
    extra = page.samplesperpixel - colours
    if page.dtype.kind == "f" and (page.photometric == PALETTE or page.fillorder != 1):
        return "it holds floats with a palette or with their bits reversed"
    if page.bitspersample % 8 and (extra or page.photometric == CMYK):
        return f"it has alpha or inks of {page.bitspersample} bits"  # Writers disagree on these.
    if page.compression in JPEG and page.planarconfig != 1 and page.samplesperpixel > 1:
        return "it holds a JPEG for each channel"
    if extra > 1 and (colours == 1 or extra > 2):
        return f"it has {page.samplesperpixel} channels"
    if page.imagedepth * page.samplesperpixel * page.imagelength * page.imagewidth > 2**30:
        return "it holds more than a billion samples"
    return None


def _white(page: "TiffPage", values: Shaped[np.ndarray, "h w c"]) -> float | None:
    if values.dtype.kind == "f":
        return 1
    if values.dtype.kind == "u" and (page.bitspersample <= 16 or values.max() > 65535):
        return 2**page.bitspersample - 1
    # Pillow and NumPy save 16-bit pictures in 32 bits. Any other scale would be a guess.
    return 65535 if page.bitspersample == 32 and 255 < values.max() <= 65535 else None


def _look_up(page: "TiffPage", values: Shaped[np.ndarray, "h w c"]) -> Shaped[np.ndarray, "h w _"]:
    table = np.asarray(page.colormap).T
    # The standard asks for 16-bit colours, but some writers store 8-bit ones.
    colours = (table >> 8 if table.max() > 255 else table).astype(np.uint8)[values[..., 0]]
    if not {_PREMULTIPLIED, _ALPHA} & set(page.extrasamples[:1]):
        return colours
    opacity = np.rint(values[..., 1] * (255 / (2**page.bitspersample - 1))).astype(np.uint8)
    return np.dstack([colours, opacity])


def _colours(
    page: "TiffPage", values: Shaped[np.ndarray, "h w c"], white: float | None
) -> Shaped[np.ndarray, "h w _"]:
    """Grey or RGB, followed by straight alpha if the page has any."""
    photometric, top = _photometric(page), white or 255
    count = _COLOURS[photometric]
    colours, extra = values[..., :count], values[..., count:]
    # A fourth channel that the file does not describe is alpha to every viewer.
    kinds = page.extrasamples or (_ALPHA,) * extra.shape[2]
    place = next((i for i, kind in enumerate(kinds) if kind in (_PREMULTIPLIED, _ALPHA)), None)
    alpha = extra[..., :0] if place is None else extra[..., place : place + 1]
    if alpha.size and place is not None and kinds[place] == _PREMULTIPLIED:
        opacity = np.where(alpha > 0, alpha / np.float32(top), 1)
        colours = _cast(np.minimum(colours / opacity, top), values.dtype)
    if photometric == WHITE_IS_ZERO:
        colours = values.dtype.type(top) - colours
    elif photometric == CMYK:
        light = top - colours.astype(np.float32)
        colours = _cast(light[..., :3] * (light[..., 3:] / top), values.dtype)
    return np.concatenate([colours, alpha], 2) if alpha.size else np.ascontiguousarray(colours)


def _cast(values: Shaped[np.ndarray, "..."], dtype: np.dtype) -> Shaped[np.ndarray, "..."]:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
