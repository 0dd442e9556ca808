"""`Photo`: what a localiser is given."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Shaped, UInt8
from PIL import Image

from mfcn_jax.decoding.borders import Box, find_box
from mfcn_jax.decoding.images import ImageLike, is_file_like, on_white, read_raster
from mfcn_jax.decoding.transparency import filled, opaque_part
from mfcn_jax.errors import InputError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Photo:
    """A picture as it is displayed, with its file's bytes if it has any.

    Bars, plain borders and transparent pixels are not part of the photo, and a method would take
    their outline for a splice. So it looks at `interior`, and `place` puts its map back.

    Attributes:
        pixels: uint8 RGB, upright, with transparent parts shown on white.
        content: the bytes of the file that `pixels` came from.
        frames, frame: how many pictures the file holds, and which of them this is, from 0.
        rgba: the stored colours and their opacity, if any pixel is not opaque.
    """

    pixels: UInt8[np.ndarray, "h w 3"] = dataclasses.field(repr=False)
    content: bytes | None = dataclasses.field(default=None, repr=False)
    frames: int = 1
    frame: int = 0
    rgba: UInt8[np.ndarray, "h w 4"] | None = dataclasses.field(default=None, repr=False)

    # `functools.cached_property` holds one lock for all photos before Python 3.12.
    @property
    def sha256(self) -> str:
        """The digest of the file, or of the pixels if there is no file."""
        if "_sha256" not in self.__dict__:
            digest = hashlib.sha256(self.content or ascii(self.pixels.shape).encode())
            if not self.content:
                digest.update(np.ascontiguousarray(self.pixels).data)
            self.__dict__["_sha256"] = digest.hexdigest()
        return self.__dict__["_sha256"]

    def _outline(self) -> tuple[Box, Bool[np.ndarray, "_ _"] | None]:
        """The box, and the opaque pixels in it unless all are."""
        if "_found" not in self.__dict__:
            self.__dict__["_found"] = _find_photo(self.pixels, self.rgba)
        return self.__dict__["_found"]

    @property
    def box(self) -> Box:
        """The rows and columns that are left without bars, borders and transparent margins."""
        return self._outline()[0]

    @property
    def valid(self) -> Bool[np.ndarray, "h w"] | None:
        """The pixels that are photo, or None if all are."""
        box, opaque = self._outline()
        size = self.pixels[box].shape[:2]
        if opaque is None and size == self.pixels.shape[:2]:
            return None
        return self.place(np.ones(size, bool))

    @property
    def interior(self) -> UInt8[np.ndarray, "_ _ 3"]:
        """The pixels of `box`, with transparent areas filled so that they draw no outline."""
        if "_interior" not in self.__dict__:
            box, opaque = self._outline()
            colours = self.pixels if self.rgba is None else self.rgba[..., :3]
            if colours[box].shape != colours.shape or self.rgba is not None:
                colours = np.ascontiguousarray(colours[box])
            self.__dict__["_interior"] = colours if opaque is None else filled(colours, opaque)
        return self.__dict__["_interior"]

    def place(self, values: Shaped[np.ndarray, "_ _"]) -> Shaped[np.ndarray, "h w"]:
        """A map of `interior` as a map of the whole picture, with 0 wherever there is no photo."""
        box, opaque = self._outline()
        if opaque is None and values.shape == self.pixels.shape[:2]:
            return values
        whole = np.zeros(self.pixels.shape[:2], values.dtype)
        np.copyto(whole[box], values, where=True if opaque is None else opaque)
        return whole

    def with_pixels(
        self, pixels: UInt8[np.ndarray, "h w 3"], content: bytes | None = None
    ) -> "Photo":
        """This photo after a change that kept its size, such as noise or saving it as a JPEG.

        The same part of it counts as photo, even if the change has hidden its border.
        """
        if pixels.shape != self.pixels.shape:
            return Photo(pixels, content, self.frames, self.frame)
        rgba = None if self.rgba is None else np.dstack([pixels, self.rgba[..., 3]])
        changed = Photo(pixels, content, self.frames, self.frame, rgba)
        changed.__dict__["_found"] = self._outline()
        return changed


def _find_photo(
    pixels: UInt8[np.ndarray, "h w 3"], rgba: UInt8[np.ndarray, "h w 4"] | None
) -> tuple[Box, Bool[np.ndarray, "_ _"] | None]:
    whole = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
    if rgba is None:
        return find_box(pixels, whole), None
    box, opaque = opaque_part(rgba[..., 3])
    box = find_box(pixels, box)
    return box, None if opaque[box].all() else opaque[box]


def read_photo(source: ImageLike | Photo) -> Photo:
    """Decode a path, a URL, an open file, its bytes, a Pillow image or an array."""
    if isinstance(source, Photo):
        return source
    raster, content = read_raster(source)
    levels, rgba = raster.values, None
    if levels.shape[2] in (2, 4) and levels[..., -1].min() < 255:
        rgba = levels if levels.shape[2] == 4 else levels[..., [0, 0, 0, 1]]
    return Photo(on_white(levels), content, raster.frames, raster.frame, rgba)


def each_image(images: Iterable[T]) -> Iterable[T]:
    """`images`, unless it is a single image, whose rows or letters would be taken for images."""
    # An array of paths has one axis, and a batch has four, or three if its images are grey.
    shape: tuple[int, ...] = getattr(images, "shape", ())
    single = len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= 4)
    if single or is_file_like(images) or isinstance(images, Image.Image | Photo):
        raise InputError("a list of images is needed here; put a single image in a list")
    if isinstance(images, Mapping) or not (
        isinstance(images, Iterable) or hasattr(images, "__getitem__")
    ):
        raise InputError(f"a list of images is needed here, not {type(images).__name__}")
    return images
