"""Opening and decoding files. Pillow does it, except for the variants that it gets wrong."""

import contextlib
import dataclasses
import functools
import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import Image, ImageFile, JpegImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from mfcn_jax.decoding import jpeg_ends, tiff
from mfcn_jax.decoding.raster import (
    SIDEWAYS,
    Raster,
    Unsupported,
    check_size,
    orientation_of,
    turned,
)
from mfcn_jax.decoding.sources import FileLike, file_bytes, name_of, open_file
from mfcn_jax.errors import InputError, Unreadable

# Naming the decoders keeps a disguised EPS file away from Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
# Decoders raise the same classes for a fault and for a feature they lack; only the words differ.
_LACKS_FEATURE = re.compile(
    r"unsupported|not supported|cannot handle|not implemented|no \w+ (?:plugin|available)", re.I
)
_LATE_EXIF = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_PLAIN_TIFF_MODES = ("1", "L", "P", "RGB", "RGBA", "CMYK", "LAB")
_LARGE = 89_000_000  # From here on Pillow's TIFF decoder warns of a decompression bomb.


@contextlib.contextmanager
def explained(name: str, file_format: str = "image") -> Iterator[None]:
    """Turn a decoder's error, of whatever class, into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, NotImplementedError | ImportError) or _LACKS_FEATURE.search(reason):
            raise Unsupported.variant(name, file_format, reason) from error
        raise Unreadable(f"{name} cannot be read: {reason}") from error


@functools.cache
def _register_formats() -> None:
    Image.init()
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()


def _open(file: BinaryIO, name: str) -> ImageFile.ImageFile:
    """As `Image.open`, which would hide why a header failed, and apply Pillow's global limit."""
    _register_formats()
    file.seek(0)
    signature, failure = file.read(16), None
    for file_format in filter(Image.OPEN.__contains__, _FORMATS):
        factory, accepts = Image.OPEN[file_format]
        if accepts is not None and accepts(signature) is True:
            file.seek(0)
            try:
                with explained(name, file_format):
                    image = factory(file, "")
            except Unreadable as error:  # AVIF and HEIF share some signatures.
                failure = failure or error
                continue
            check_size(name, image.height, image.width)
            return image
    if not signature:
        raise Unreadable(f"{name} is empty")
    raise failure or Unsupported(f"{name} is not an image, or its format is unsupported")


def _stream(source: FileLike) -> BinaryIO:
    is_path = isinstance(source, str | os.PathLike)
    return open_file(source) if is_path else io.BytesIO(file_bytes(source))  # type: ignore[arg-type]


@contextlib.contextmanager
def open_image(source: FileLike) -> Iterator[Image.Image]:
    """A file's header as Pillow reads it. What goes wrong, then or later, is an `InputError`.

    For pixels call `decode`, which also reads the variants that Pillow cannot.
    """
    name = name_of(source)
    with _stream(source) as file, _open(file, name) as image, explained(name, str(image.format)):
        yield image


def _is_tiff(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) in tiff.SIGNATURES


def _plain_tiff(file: BinaryIO, name: str) -> TiffImagePlugin.TiffImageFile | None:
    """The opened file, if its first page is a whole picture of a kind that Pillow reads rightly."""
    file.seek(0)
    if file.read(4) == b"MM\0+":  # Pillow mistakes the byte order, and warns of corrupt data.
        return None
    try:
        image = _open(file, name)
    except Unreadable:
        return None
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    tags = image.tag_v2
    bits, photometric = (
        set(tags.get(Tag.BitsPerSample, (1,))),
        tags.get(Tag.PhotometricInterpretation),
    )
    compressed = tags.get(Tag.Compression, 1) != 1
    jpeg = tags.get(Tag.Compression) in tiff.JPEG
    # tifffile leaves these two colour spaces unconverted.
    only_pillow = photometric == tiff.LAB or (photometric == tiff.YCBCR and compressed)
    interleaved = tags.get(Tag.PlanarConfiguration, 1) == 1 or tags.get(Tag.SamplesPerPixel, 1) == 1
    unsigned = set(tags.get(Tag.SampleFormat, (1,))) == {1}
    thumbnail = tags.get(Tag.NewSubfileType, 0) & 1
    plain = (
        image.mode in _PLAIN_TIFF_MODES
        and (bits == {8} or image.mode == "1")
        and unsigned
        and (interleaved or jpeg)
        and len(tags.get(Tag.ExtraSamples, ())) <= (photometric == tiff.RGB)
        and (photometric != tiff.YCBCR or (compressed and interleaved))
        and not (photometric == tiff.LAB and jpeg)
        and not thumbnail
        and (image.height * image.width < _LARGE or only_pillow)
    )
    return image if plain else None


def displayed_size(source: FileLike) -> tuple[int, int]:
    """(height, width) as displayed, from the header alone."""
    name = name_of(source)
    with _stream(source) as file, explained(name):
        if _is_tiff(file):
            plain = _plain_tiff(file, name)  # Pillow has already turned its size.
            return tiff.displayed_size(file, name) if plain is None else plain.size[::-1]
        image = _open(file, name)
        if image.format == "PNG" and "exif" not in image.info and "xmp" not in image.info:
            # Pillow would decode any PNG to look for an orientation behind the pixels.
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2**17))
            tail = file.read()
            if _LATE_EXIF[1].decode() not in image.info and not any(w in tail for w in _LATE_EXIF):
                return image.height, image.width
        return image.size if orientation_of(image) in SIDEWAYS else image.size[::-1]


def decode(content: bytes, name: str, at_least: int | None = None) -> Raster:
    """The main picture of a file.

    Args:
        name: what errors call the file.
        at_least: lets a JPEG or HEIC file be decoded smaller, down to sides of this length.
    """
    file = io.BytesIO(content)
    if _is_tiff(file):
        with explained(name, "TIFF"):
            return _decode_tiff(content, name)
    image = _open(file, name)
    with explained(name, str(image.format)):
        frame, frames = image.tell(), _count_frames(image)
        if image.format == "PNG" and _needs_libpng(content, image):
            raster = _decode_png(content, image)
        elif image.format == "JPEG2000" and set(depths := _depths(content)) != {7}:
            raster = _decode_jpeg2000(content, image, depths)
        elif isinstance(image, JpegImagePlugin.JpegImageFile):
            raster = _decode_jpeg(content, image, at_least)
        else:
            raster = _decode_whole(image, content, at_least)
    return dataclasses.replace(raster, frame=frame, frames=frames)


def _count_frames(image: Image.Image) -> int:
    if image.format == "MPO":  # Many cameras add a preview to each JPEG.
        kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002]]  # type: ignore[attr-defined]
        return max(1, sum("Thumbnail" not in kind for kind in kinds))
    return getattr(image, "n_frames", 1)


def _decode_whole(image: ImageFile.ImageFile, content: bytes, at_least: int | None) -> Raster:
    if at_least:
        image.draft(None, (at_least, at_least))
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        image.decodermaxblock = len(content)  # Arithmetic decoding cannot pause for more data.
    return Raster.from_pillow(image)


def _decode_jpeg(content: bytes, image: ImageFile.ImageFile, at_least: int | None) -> Raster:
    try:
        return _decode_whole(image, content, at_least)
    except OSError as error:
        if "truncated" not in str(error) or not jpeg_ends.has_every_scan(content):
            raise
        ended = [content.removesuffix(b"\xff") + ending for ending in jpeg_ends.endings()]
        first, second = (_decode_whole(_open(io.BytesIO(c), ""), c, at_least) for c in ended)
        if not np.array_equal(first.values, second.values):
            raise
        return first


def _decode_tiff(content: bytes, name: str) -> Raster:
    file = io.BytesIO(content)
    if (image := _plain_tiff(file, name)) is None:
        return tiff.decode(file, name)
    several = image.is_animated
    try:
        raster = _stored_rgb(content, image) or Raster.from_pillow(image)
    except Exception:  # Its libtiff lacks some codecs, and a malformed tag stops it from turning.
        return tiff.decode(file, name)
    if not several:
        return raster
    with tiff.main_page(file, name) as (_, frames):
        return dataclasses.replace(raster, frames=frames)


def _stored_rgb(content: bytes, image: TiffImagePlugin.TiffImageFile) -> Raster | None:
    """The file's own bytes as pixels, if they are uncompressed, upright RGB rows in one piece."""
    tags, (width, height) = image.tag_v2, image.size
    layout = (
        tags.get(Tag.Compression, 1),
        tags.get(Tag.PhotometricInterpretation),
        tags.get(Tag.FillOrder, 1),
        tags.get(Tag.SamplesPerPixel),
        orientation_of(image),
    )
    if layout != (1, tiff.RGB, 1, 3, 1) or Tag.StripOffsets not in tags:
        return None
    starts, strip = (
        tags[Tag.StripOffsets],
        3 * width * min(tags.get(Tag.RowsPerStrip, height), height),
    )
    if tuple(starts) != tuple(range(starts[0], starts[0] + 3 * width * height, strip)):
        return None
    values = np.frombuffer(content, np.uint8, 3 * width * height, starts[0])
    return Raster(values.reshape(height, width, 3), format="TIFF")


def _needs_libpng(content: bytes, image: Image.Image) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and matches a transparent colour at 8 bits only."""
    depth, colour_type = content[24:26]
    keyed = "transparency" in image.info and colour_type != 3
    return (depth == 16 and colour_type != 0) or (keyed and depth != 8)


def _decode_png(content: bytes, image: Image.Image) -> Raster:
    import imagecodecs

    values = turned(np.atleast_3d(imagecodecs.png_decode(content)), orientation_of(image))
    return Raster(values, np.iinfo(values.dtype).max, format="PNG")


def _depths(content: bytes) -> bytes:
    """For each component of a JPEG 2000 file, its bits less one, plus 128 if it is signed."""
    size = content.index(b"\xff\x4f\xff\x51")
    return content[size + 42 : size + 42 + 3 * int.from_bytes(content[size + 40 : size + 42]) : 3]


def _decode_jpeg2000(content: bytes, image: Image.Image, depths: bytes) -> Raster:
    """At other depths than 8 bits, Pillow turns the brightest pixels black or dims them all."""
    import imagecodecs

    if len(set(depths)) > 1 or image.mode in ("P", "PA", "CMYK"):
        raise NotImplementedError(f"{image.mode} that does not have 8 bits in each channel")
    bits, signed = (depths[0] & 127) + 1, depths[0] > 127
    values = np.atleast_3d(imagecodecs.jpeg2k_decode(content, planar=False))
    if signed:
        values = values.astype(np.int32) + 2 ** (bits - 1)
    return Raster(values, 2**bits - 1, format="JPEG2000")
