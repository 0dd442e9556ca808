"""Taking an image from a caller's iterator, so that it can be decoded later on another thread."""

import os

import numpy as np

from mfcn_jax.decoding.images import ImageLike, pixel_count
from mfcn_jax.decoding.photos import Photo, read_photo
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.errors import InputError
from mfcn_jax.localizers.interface import Source
from mfcn_jax.storage import paths


def path_of(image: object) -> str | None:
    return paths.absolute(paths.checked(image)) if isinstance(image, str | os.PathLike) else None


class Snapshot:
    """An image as it was when its iterator gave it, which may go on to reuse an array or a file."""

    def __init__(self, image: ImageLike | Photo) -> None:
        self._path: str | None = None
        self._image: bytes | Photo | InputError
        try:
            self._path = path_of(image)
            if self._path or isinstance(image, bytes):
                self._image = file_bytes(image)  # type: ignore[arg-type]
            else:
                self._image = read_photo(image.copy() if isinstance(image, np.ndarray) else image)
        except InputError as error:
            self._image = error

    def size(self) -> int:
        if isinstance(self._image, Photo):
            return self._image.pixels.size // 3
        return pixel_count(self._image) if isinstance(self._image, bytes) else 0

    def read(self) -> tuple[Source, None]:
        image, self._image = self._image, b""  # The pixels need not outlive the first stage.
        if isinstance(image, InputError):
            raise image

        def decode() -> Photo:
            try:
                return read_photo(image)
            except InputError as error:
                named = str(error).replace("the image", self._path or "the image", 1)
                raise type(error)(named) from error

        return Source(decode, self._path), None
