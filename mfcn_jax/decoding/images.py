"""Finding and decoding images. Every image is read as it is displayed: upright, 8-bit RGB."""

import contextlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from mfcn_jax.errors import InputError, Unreadable

Path = str | os.PathLike[str]
ImageLike = Path | bytes | BinaryIO | Image.Image | np.ndarray

SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".bmp",
        ".gif",
        ".webp",
        ".avif",
        ".heic",
        ".heif",
        ".hif",
        ".jp2",
        ".ppm",
        ".pgm",
    ]
)
# Naming the decoders keeps a disguised EPS file away from Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_name(name: str) -> bool:
    """Whether a file name is an image's. Hidden files, such as macOS's `._photo.jpg`, are not."""
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES


@contextlib.contextmanager
def open_image(source: Path | bytes | BinaryIO) -> Iterator[Image.Image]:
    """Open a file's header. Whatever goes wrong with it, then or later, is an `InputError`."""
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()
        # Pillow warns from half its limit, and refuses at the limit, which is ours too.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with _explained(name), Image.open(file, formats=_FORMATS) as image:
        yield image


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(f"{name} is over the limit of 179 megapixels") from error
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist") from error
    except UnidentifiedImageError as error:
        raise Unreadable(f"{name} is empty, damaged or not an image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unreadable(f"{name} cannot be read: {reason}") from error


def displayed_size(path: Path) -> tuple[int, int]:
    """(height, width) as displayed, from the header alone."""
    with open_image(path) as image:
        # Pillow turns a TIFF itself, and would decode a PNG to look for late EXIF data.
        tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        turned = tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else (image.height, image.width)


def upright(image: Image.Image) -> Image.Image:
    """The decoded image, turned as its EXIF orientation says."""
    image.load()
    # `ImageOps.exif_transpose` also rewrites the EXIF data, which fails if a tag is malformed.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def read_image(source: ImageLike) -> np.ndarray:
    """A path, an open file, its bytes, a Pillow image or an array as uint8 RGB (H, W, 3).

    Of several frames the first is read. 16-bit values are scaled, floats are taken as 0..1, and
    what is transparent is shown on white.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, Image.Image):
        with open_image(source) as image:
            return read_image(image)
    with _explained(os.fsdecode(getattr(source, "filename", "")) or "the image"):
        image = upright(source)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return _from_array(values if image.mode == "F" else values.clip(0, 65535).astype(np.uint16))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(f"an image has the shape (H, W) or (H, W, 1 to 4), not {array.shape}")
    if array.dtype != np.uint8:
        top = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
        if not (array.min() >= 0 and array.max() <= top):
            found = f"{array.min()}..{array.max()}"
            raise InputError(f"an image of {array.dtype} holds 0..{top}, not {found}")
        array = np.rint(array * np.float32(255 / top)).astype(np.uint8)
    return array if array.shape[2:] == (3,) else read_image(Image.fromarray(array))


def resize(array: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample a uint8 image or a float32 map, with antialiasing."""
    if array.shape[:2] == (height, width):
        return array
    method = Image.Resampling.LANCZOS if array.ndim == 3 else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(array).resize((width, height), method, reducing_gap=3))


def shrink(array: np.ndarray, side: int) -> np.ndarray:
    """`array`, reduced if its longer side is over `side`."""
    factor = min(1, side / max(array.shape[:2]))
    return resize(array, *(max(1, round(size * factor)) for size in array.shape[:2]))


def mirror_pad(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """(H, W, C) grown down and to the right, by a mirror image since that draws no false outline.

    Past one mirror image the last pixels repeat: a second one would look like a copy-move.
    """
    spare = np.subtract((height, width, image.shape[2]), image.shape)
    mirrored = np.minimum(spare, image.shape)
    image = np.pad(image, [(0, n) for n in mirrored], "symmetric")
    return np.pad(image, [(0, n) for n in spare - mirrored], "edge")


def pyramid(size: tuple[int, ...], sides: tuple[int, ...]) -> list[tuple[int, int]]:
    """The (height, width) of each scale at which a network sees an image, coarse to fine.

    `sides` limit the longer side, and an image is never enlarged. With no limits, it is whole.
    A scale of two thirds of the finest or more is left out: it loses detail for little context.
    """
    longer = max(size)
    finest = min(longer, max(sides, default=longer))
    chosen = [*sorted(side for side in sides if 3 * side < 2 * finest), finest]
    return [
        (max(1, round(size[0] * s / longer)), max(1, round(size[1] * s / longer))) for s in chosen
    ]
