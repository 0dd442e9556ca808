"""A splice made from scikit-learn's two sample photos, and its report."""

import importlib.util
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8
from scipy import ndimage

from mfcn_jax.decoding.images import read_image, resize
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.record import Json
from mfcn_jax.workflows.locate import locate


def sample_photos() -> list[Path]:
    """A temple, by danielbuechele, and a flower, by vultilion: both from Flickr, CC BY 2.0."""
    # Importing scikit-learn would take a second.
    package = importlib.util.find_spec("sklearn")
    assert package and package.origin
    return sorted((Path(package.origin).parent / "datasets" / "images").glob("*.jpg"))


def splice() -> tuple[
    UInt8[np.ndarray, "h w 3"], UInt8[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]
]:
    """The temple; the temple with the flower pasted among its trees; and the mask."""
    host, donor = map(read_image, sample_photos())
    donor = resize(donor, 213, 320)
    regions, _ = ndimage.label(donor[..., 0] > donor[..., 1].astype(int) + 10)
    flower = ndimage.binary_fill_holes(regions == np.bincount(regions[regions > 0]).argmax())
    forged, mask = host.copy(), np.zeros(host.shape[:2], bool)
    mask[200:413, 310:630] = flower
    forged[mask] = donor[flower]
    return host, forged, mask


def demo(out: paths.PathLike) -> Json:
    """Save the photo before and after the splice, and `locate` in both."""
    host, forged, _ = splice()
    photos = {"photos/original.jpg": host, "photos/spliced.jpg": forged}
    with claim(out, "demo") as folder:
        folder.reserve(photos)
        for name, image in photos.items():
            folder.write(name, encode_jpeg(image, 92))
    return locate([folder.path(name) for name in photos], folder.root, Localizer.load())
