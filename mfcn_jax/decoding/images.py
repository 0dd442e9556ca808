"""Reading and resizing images. Every image is read as it is displayed: upright, 8-bit RGB."""

import dataclasses
import math
import os
from typing import Protocol

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

from mfcn_jax.decoding.formats import decode, displayed_size, explained
from mfcn_jax.decoding.raster import Raster, check_size
from mfcn_jax.decoding.sources import FileLike, file_bytes, name_of
from mfcn_jax.errors import InputError

DECODER_VERSION = 2  # Rises whenever some file decodes to other pixels, so that caches are rebuilt.
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .tif .tiff .bmp .gif .webp .avif .heic .heif .hif "  # noqa: SIM905
    ".jp2 .j2k .ppm .pgm .pbm .pnm".split()
)


class ArrayLike(Protocol):
    """An array of NumPy, JAX, PyTorch or any library that NumPy can convert from."""

    def __array__(self) -> np.ndarray: ...


ImageLike = FileLike | Image.Image | ArrayLike


def is_image_name(name: str) -> bool:
    """Whether a file name is an image's. Hidden files, such as macOS's `._photo.jpg`, are not."""
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES


def is_file_like(source: object) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(source, kinds) or hasattr(source, "read")


def pixel_count(source: ImageLike) -> int:
    """How many pixels decoding will give, from the header. 0 if that cannot be read."""
    if isinstance(source, Image.Image):
        return source.height * source.width
    if not isinstance(source, str | os.PathLike | bytes):  # Reading a stream might use it up.
        return math.prod(getattr(source, "shape", (0,))[:2])
    try:
        return math.prod(displayed_size(source))
    except InputError:
        return 0


def as_array(source: object, kind: str = "an image") -> np.ndarray:
    """The NumPy array of real numbers that an array of any library holds."""
    if hasattr(source, "detach"):  # A PyTorch tensor, on any device. NumPy has no bfloat16.
        tensor = source.detach().cpu()
        source = tensor.float() if tensor.is_floating_point() else tensor
    try:
        array = np.asarray(source)
    except Exception as error:  # Such as JAX's, for an array that is being traced.
        reason = str(error).partition("\n")[0]
        raise InputError(f"{type(source).__name__} cannot be read as {kind}: {reason}") from error
    if "float" in array.dtype.name and array.dtype.itemsize < 4:
        array = array.astype(np.float32)
    if array.dtype.kind not in "buif":
        found = f"an array of {array.dtype}" if array.ndim else type(source).__name__
        raise InputError(f"{found} cannot be read as {kind}")
    return array


def read_raster(source: ImageLike, at_least: int | None = None) -> tuple[Raster, bytes | None]:
    """Any image as 8-bit samples with 1 to 4 channels, and its file's bytes if it has a file."""
    name, content = name_of(source), None
    if isinstance(source, Image.Image):
        name = os.fsdecode(getattr(source, "filename", "")) or name
        raster = _from_pillow(source, name)
    elif is_file_like(source):
        content = file_bytes(source)  # type: ignore[arg-type]
        raster = decode(content, name, at_least)
    else:
        raster = _from_array(as_array(source))
    if not raster.values.size:
        raise InputError(f"{name} has no pixels")
    return dataclasses.replace(raster, values=raster.levels(name), white=255), content


def _from_pillow(image: Image.Image, name: str) -> Raster:
    check_size(name, image.height, image.width)
    with explained(name, image.format or "image"):
        file = getattr(image, "fp", None)
        if file and getattr(image, "tile", None) and image.format == "TIFF" and image.tell() == 0:
            return decode(file_bytes(file), name)  # Not yet decoded, so Pillow need not misread it.
        raster = Raster.from_pillow(image)
        return dataclasses.replace(raster, frame=image.tell(), frames=getattr(image, "n_frames", 1))


def _from_array(array: np.ndarray) -> Raster:
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
        hint = "; move the channels last" if first else ""
        raise InputError(
            f"an image has the shape (H, W) or (H, W, 1 to 4), not {array.shape}{hint}"
        )
    white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype.name == "uint16" else 255
    return Raster(np.atleast_3d(array), white)


def on_white(levels: UInt8[np.ndarray, "h w c"]) -> UInt8[np.ndarray, "h w 3"]:
    """Grey or RGB, with or without alpha, as RGB on a white page."""
    if levels.shape[2] == 3:
        return levels
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def read_image(source: ImageLike, at_least: int | None = None) -> UInt8[np.ndarray, "h w 3"]:
    """A path, a URL, an open file, its bytes, a Pillow image or an array as uint8 RGB.

    Of several frames the main one is read. 16-bit values are scaled, floats are taken as 0..1, and
    what is transparent is shown on white.

    Args:
        at_least: lets a large JPEG be decoded faster at a half, a quarter or an eighth of its
            size, as long as both sides keep this length.
    """
    return on_white(read_raster(source, at_least)[0].values)


def resize(
    array: Shaped[np.ndarray, "h w ..."], height: int, width: int
) -> Shaped[np.ndarray, "height width ..."]:
    """Resample a uint8 image or a float32 map, with antialiasing."""
    if array.shape[:2] == (height, width):
        return array
    method = Image.Resampling.LANCZOS if array.ndim == 3 else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(array).resize((width, height), method, reducing_gap=3))


def shrink(array: Shaped[np.ndarray, "h w ..."], side: int) -> Shaped[np.ndarray, "_ _ ..."]:
    """`array`, reduced if its longer side is over `side`."""
    factor = min(1, side / max(array.shape[:2]))
    return resize(array, *(max(1, round(size * factor)) for size in array.shape[:2]))


def mirror_pad(
    image: Shaped[np.ndarray, "h w c"], height: int, width: int
) -> Shaped[np.ndarray, "height width c"]:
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
