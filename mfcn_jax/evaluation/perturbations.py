"""Test-time perturbations, by the real JPEG codec and by SciPy."""

import dataclasses
import io
import zlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.photos import Photo
from mfcn_jax.errors import InputError, unknown

# The range and the unit of each kind.
_KINDS = {
    "jpeg": (1, 100, "JPEG quality {:g}"),
    "blur": (0, 50, "blur of sigma {:g} px"),
    "noise": (-20, 100, "noise at SNR {:g} dB"),
}


@dataclasses.dataclass(frozen=True)
class Perturbation:
    """`jpeg` by quality, `blur` by sigma in pixels, or `noise` by signal-to-noise ratio in dB."""

    kind: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> "Perturbation":
        """From `jpeg=70`, `blur=1.5` or `noise=20`."""
        if not isinstance(text, str):
            raise InputError(f"a perturbation is text such as 'jpeg=70', not {text!r}")
        kind, _, value = (part.strip() for part in text.partition("="))
        if kind not in _KINDS:
            raise unknown("perturbation", kind, _KINDS)
        low, high, _ = _KINDS[kind]
        try:
            amount = int(value) if kind == "jpeg" else float(value)
        except ValueError:
            amount = np.nan
        if not low <= amount <= high:
            number = "whole number" if kind == "jpeg" else "number"
            raise InputError(f"{kind} takes a {number} from {low} to {high}, not {value!r}")
        return cls(kind, amount)

    def __str__(self) -> str:
        return _KINDS[self.kind][2].format(self.amount)

    def __call__(self, image: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "h w 3"]:
        """An image always gets the same noise."""
        if self.kind == "jpeg":
            return read_image(encode_jpeg(image, int(self.amount)))
        if self.kind == "blur":
            from scipy.ndimage import gaussian_filter

            values = gaussian_filter(image, self.amount, output=np.float32, axes=(0, 1))
        else:
            power = np.square(image, dtype=np.float32).mean(dtype=float)
            rng = np.random.default_rng(zlib.crc32(image.tobytes()))
            values = rng.standard_normal(image.shape, np.float32)
            values *= np.sqrt(power / 10 ** (self.amount / 10))
            values += image
        return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def perturbed(photo: Photo, perturbations: Iterable[Perturbation]) -> Photo:
    """The photo after each in turn. JPEG gives it a new file, and the others leave it none."""
    for perturbation in perturbations:
        if perturbation.kind == "jpeg":
            content = encode_jpeg(photo.pixels, int(perturbation.amount))
            photo = photo.with_pixels(read_image(content), content)
        else:
            photo = photo.with_pixels(perturbation(photo.pixels))
    return photo


def encode_jpeg(image: UInt8[np.ndarray, "h w 3"], quality: int) -> bytes:
    """The JPEG file, with 4:2:0 chroma, that Pillow writes for an image."""
    if max(image.shape) > 65500:
        raise InputError("JPEG holds no image with a side over 65,500 pixels")
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return file.getvalue()
