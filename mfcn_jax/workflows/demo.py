"""A splice made from scikit-learn's two sample photos, and its report."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from mfcn_jax.decoding.images import read_image, resize
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.storage.output import output_folder, write_bytes
from mfcn_jax.workflows.locate import locate


def sample_photos() -> list[Path]:
    """A temple, by danielbuechele, and a flower, by vultilion: both from Flickr, CC BY 2.0."""
    # Importing scikit-learn would take a second.
    package = importlib.util.find_spec("sklearn")
    assert package and package.origin
    return sorted((Path(package.origin).parent / "datasets" / "images").glob("*.jpg"))


def splice() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The temple; the temple with the flower pasted among its trees; and the mask."""
    host, donor = map(read_image, sample_photos())
    donor = resize(donor, 213, 320)
    regions, _ = ndimage.label(donor[..., 0] > donor[..., 1].astype(int) + 10)
    flower = ndimage.binary_fill_holes(regions == np.bincount(regions[regions > 0]).argmax())
    forged, mask = host.copy(), np.zeros(host.shape[:2], bool)
    mask[200:413, 310:630] = flower
    forged[mask] = donor[flower]
    return host, forged, mask


def demo(out: Path) -> dict[str, Any]:
    """Save the photo before and after the splice, and `locate` in both."""
    photos, (host, forged, _) = output_folder(out / "photos"), splice()
    for name, image in {"original.jpg": host, "spliced.jpg": forged}.items():
        write_bytes(photos / name, encode_jpeg(image, 92))
    return locate([str(photos)], out, Localizer.load())
