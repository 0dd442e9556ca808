"""`Raster`: a decoded picture at its own depth, before it becomes a photo, a mask or a map."""

import dataclasses

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import ExifTags, Image

from mfcn_jax.errors import Unreadable

MAX_PIXELS = 178_956_970
SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap height and width.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Unsupported(Unreadable):
    """A file that may be sound, in a variant of its format that is not read."""

    @classmethod
    def variant(cls, name: str, file_format: str, detail: object) -> "Unsupported":
        return cls(f"{name} is an unsupported kind of {file_format}: {detail}")


@dataclasses.dataclass(frozen=True, eq=False)
class Raster:
    """Samples as displayed: upright, with 1 to 4 channels (grey or RGB, then any alpha).

    Attributes:
        values: (H, W, C), of the type that the file stores.
        white: the value of full brightness, or None where the type does not settle it.
        indices: (H, W) indices into the palette, if `values` came from one.
        format: Pillow's name for the file's format.
        frame, frames: which picture of the file this is, from 0, and how many it has.
    """

    values: Shaped[np.ndarray, "h w c"]
    white: float | None = 255
    indices: Shaped[np.ndarray, "h w"] | None = None
    format: str = ""
    frame: int = 0
    frames: int = 1

    @classmethod
    def from_pillow(cls, image: Image.Image) -> "Raster":
        image, file_format = upright(image), image.format or ""
        indices = np.asarray(image) if image.mode == "P" else None
        white: float | None = 255
        if image.mode.startswith("I;16"):
            white = 65535
        elif image.mode == "I":  # Pillow puts 16-bit PGM into 32 bits.
            white = 65535 if file_format == "PPM" else None
        elif image.mode == "F":
            white = 1
        elif image.mode == "La":
            image = image.convert("LA")
        elif image.has_transparency_data:
            image = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
        elif image.mode not in ("L", "RGB"):
            image = image.convert("L" if image.mode == "1" else "RGB")
        return cls(np.atleast_3d(np.asarray(image)), white, indices, file_format)

    def levels(self, name: str) -> UInt8[np.ndarray, "h w c"]:
        """The samples scaled to 0..255. Raises `Unsupported` if they have no such scale."""
        values = self.values
        if values.dtype == np.uint8 and self.white == 255:
            return values
        if self.format and self.white == 65535 and values.shape[2] > 1:
            return (values >> 8).astype(np.uint8)  # As Pillow reads 16-bit colour in any format.
        if self.white is None and self.format == "TIFF":
            raise Unsupported.variant(name, "TIFF", f"its {values.dtype.name} pixels have no scale")
        white, low, high = self.white or 255, values.min(), values.max()
        if not (low >= 0 and high <= white):
            problem = f"{values.dtype.name} pixels must lie in 0..{white:g}, not {low}..{high}"
            raise Unsupported.variant(name, self.format or "array", problem)
        return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def check_size(name: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Unreadable(f"{name} is over the limit of 179 megapixels")


def upright(image: Image.Image) -> Image.Image:
    """The decoded image, turned as its EXIF orientation says."""
    image.load()
    # `ImageOps.exif_transpose` also rewrites the EXIF data, which fails if a tag is malformed.
    turn = _TURNS.get(orientation_of(image))
    return image if turn is None else image.transpose(turn)


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation. Viewers show a picture whose EXIF data is malformed as it is stored."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, TypeError, OSError):
        return 1
    return orientation if orientation in _TURNS else 1


def turned(values: Shaped[np.ndarray, "h w ..."], orientation: int) -> Shaped[np.ndarray, "..."]:
    """What `upright` does, for an array."""
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(values[::rows, ::columns])


def is_grey(values: Shaped[np.ndarray, "h w c"], white: float = 255) -> bool:
    """Whether few of the bright pixels have a colour. Published masks have tinted rims."""
    if values.shape[2] < 3:
        return True
    red, green, blue = np.moveaxis(values, 2, 0)[:3]
    brightest = np.maximum(np.maximum(red, green), blue)
    tinted = brightest - np.minimum(np.minimum(red, green), blue) > white / 4
    return bool(np.count_nonzero(tinted) <= np.count_nonzero(brightest > white / 4) / 4)
