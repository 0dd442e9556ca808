"""`DWTDRLBP`: from images to features."""

import numbers
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pywt
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin

from mfcn_jax.decoding.images import ImageLike, open_image, read_image, upright
from mfcn_jax.drlbp.texture import bands, chroma, drlbp
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import track


class DWTDRLBP(TransformerMixin, BaseEstimator):
    """Texture of the Cb and Cr wavelet bands: 2,048 float32 features for each block.

    It takes paths, Pillow images or arrays, of any mix of sizes, and learns nothing in `fit`.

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

    def fit(self, X: Any = None, y: Any = None) -> "DWTDRLBP":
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

    def transform(self, X: Iterable[ImageLike]) -> np.ndarray:
        """(images, features), ordered by channel, band, block and bin."""
        if isinstance(X, str | bytes | os.PathLike | Image.Image):
            raise InputError("transform takes a list of images; put a single one in a list")
        self.fit()
        images = list(X)
        features = np.empty((len(images), self.n_features), np.float32)
        threads = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        results = track(attempt_each(self.describe, images, threads), "Describing", len(images))
        for index, (_, result) in enumerate(results):
            if isinstance(result, InputError):
                raise result
            features[index] = result
        return features

    def describe(self, image: ImageLike) -> np.ndarray:
        """The features of one image."""
        if self.jpeg_quality is not None:
            image = encode_jpeg(read_image(image), self.jpeg_quality)
        planes = self._planes(image)
        histograms = [drlbp(band, self._grid) for p in planes for band in bands(p, self.wavelet)]
        return np.concatenate(histograms, None, dtype=np.float32)

    @property
    def n_features(self) -> int:
        return 2048 * self._grid[0] * self._grid[1]

    @property
    def _grid(self) -> Any:
        return (self.grid,) * 2 if isinstance(self.grid, numbers.Number) else self.grid

    def _planes(self, image: ImageLike) -> list[np.ndarray]:
        if self.chroma == "stored" and isinstance(image, str | bytes | os.PathLike):
            with open_image(image) as file:
                # A JPEG that holds RGB says so with Adobe's transform 0.
                if file.format in ("JPEG", "MPO") and file.info.get("adobe_transform") != 0:
                    file.draft("YCbCr", None)
                if file.mode == "YCbCr":
                    return [np.asarray(plane) for plane in upright(file).split()[1:]]
        return chroma(read_image(image))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
