"""`DWTDRLBP`: from images to features."""

import io
import numbers
from collections.abc import Iterable
from typing import cast

import numpy as np
import pywt
from jaxtyping import Float32, Int, UInt8
from PIL import Image, ImageOps
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from mfcn_jax.decoding.images import ImageLike, pixel_count, read_image
from mfcn_jax.decoding.photos import Photo, each_image, read_photo
from mfcn_jax.drlbp.texture import bands, chroma, drlbp
from mfcn_jax.errors import InputError, NotApplicable, unknown
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import track

BLOCK_FEATURES = 2048
NO_COLOUR = "it is grey or of one colour, and DWT-DRLBP reads only the texture of colour"
_TINT = 2  # Cb and Cr of a grey photo stray this many levels through rounding and compression.


class DWTDRLBP(TransformerMixin, BaseEstimator):
    """Texture of the Cb and Cr wavelet bands: 2,048 float32 features for each block.

    It takes paths, Pillow images or arrays, of any mix of sizes, and learns nothing in `fit`.
    Bars, plain borders and transparent parts are left out. A grey photo has only zeros.

    Args:
        wavelet: any discrete wavelet of PyWavelets.
        grid: the blocks of each band, as (rows, columns) or one number for both.
        chroma: "rgb" computes it from decoded RGB, so a file and its array give the same
            features. "stored" takes it as a JPEG file holds it; other input is as with "rgb".
        jpeg_quality: first save every image as a JPEG of this quality.
        n_jobs: threads; by default one for each core.
    """

    def __init__(
        self,
        wavelet: str = "db4",
        grid: int | tuple[int, int] = 1,
        chroma: str = "rgb",
        jpeg_quality: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.wavelet = wavelet
        self.grid = grid
        self.chroma = chroma
        self.jpeg_quality = jpeg_quality
        self.n_jobs = n_jobs

    def fit(self, X: object = None, y: object = None) -> "DWTDRLBP":
        """Check the settings."""
        if self.wavelet not in (wavelets := pywt.wavelist(kind="discrete")):
            raise unknown("wavelet", str(self.wavelet), wavelets)
        if self.chroma not in ("rgb", "stored"):
            raise unknown("chroma", str(self.chroma), ("rgb", "stored"))
        if len(self._grid) != 2 or any(count not in range(1, 17) for count in self._grid):
            raise InputError(f"a grid has 1 to 16 blocks each way, not {self.grid}")
        if self.jpeg_quality not in (None, *range(1, 101)):
            raise InputError(f"a JPEG quality is from 1 to 100, not {self.jpeg_quality}")
        return self

    def transform(self, X: Iterable[ImageLike | Photo]) -> Float32[np.ndarray, "images features"]:
        """The features, ordered by channel, band, block and bin."""
        self.fit()
        images = list(each_image(X))
        features = np.empty((len(images), self.n_features), np.float32)
        threads = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        described = attempt_each(self.describe, images, threads, pixels=_pixels_to_decode)
        results = track(described, "Describing", len(images))
        for index, (_, result) in enumerate(results):
            if isinstance(result, InputError):
                raise result
            features[index] = result
        return features

    def describe(self, image: ImageLike | Photo) -> Float32[np.ndarray, " features"]:
        """The features of one image."""
        photo = read_photo(image)
        if self.jpeg_quality is None:
            planes = self._stored_planes(photo.content) if photo.rgba is None else None
            planes = [plane[photo.box] for plane in planes] if planes else chroma(photo.interior)
        else:
            content = encode_jpeg(photo.interior, self.jpeg_quality)
            planes = self._stored_planes(content) or chroma(read_image(content))
        histograms = [drlbp(band, self._grid) for p in planes for band in bands(p, self.wavelet)]
        features = np.concatenate(histograms, None, dtype=np.float32)
        return features * 0 if _is_grey(photo.interior) else features

    def describe_colour(self, photo: Photo) -> Float32[np.ndarray, " features"]:
        """`describe`, but a photo without colour raises `NotApplicable`."""
        if not (features := self.describe(photo)).any():
            raise NotApplicable(NO_COLOUR)
        return features

    @property
    def n_features(self) -> int:
        return BLOCK_FEATURES * self._grid[0] * self._grid[1]

    @property
    def _grid(self) -> tuple[int, int]:
        grid = (self.grid,) * 2 if isinstance(self.grid, numbers.Number) else self.grid
        return cast(tuple[int, int], grid)

    def _stored_planes(self, content: bytes | None) -> list[Int[np.ndarray, "h w"]] | None:
        """Cb and Cr as a JPEG file holds them, upright, if those are wanted and there."""
        if self.chroma != "stored" or not (content and content.startswith(b"\xff\xd8")):
            return None
        # With a second end marker, a file that has lost its own decodes too.
        with Image.open(io.BytesIO(content + b"\xff\xd9")) as file:
            # A JPEG that holds RGB says so with Adobe's transform 0.
            if file.info.get("adobe_transform") != 0:
                file.draft("YCbCr", None)
            if file.mode != "YCbCr":
                return None
            return [np.asarray(plane) for plane in ImageOps.exif_transpose(file).split()[1:]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _pixels_to_decode(image: ImageLike | Photo) -> int:
    return image.pixels[..., 0].size if isinstance(image, Photo) else pixel_count(image)


def _is_grey(pixels: UInt8[np.ndarray, "h w 3"]) -> bool:
    # A sparse look is enough to settle it for almost every colour photo.
    planes = (plane for step in (16, 1) for plane in chroma(pixels[::step, ::step]))
    return all(abs(plane).max() <= _TINT for plane in planes)
