"""How often untouched photos are flagged inside a frame: `python -m benchmarks.frames FOLDER`."""

import argparse
from collections.abc import Callable

import numpy as np

from mfcn_jax import Localizer, tune_process
from mfcn_jax.datasets.folders import find_images
from mfcn_jax.decoding.images import read_image
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.report.tables import Table


def bars(image: np.ndarray) -> np.ndarray:
    return np.pad(image, [(len(image) // 7,) * 2, (0, 0), (0, 0)])


def border(image: np.ndarray) -> np.ndarray:
    return np.pad(image, [(len(image) // 15,) * 2] * 2 + [(0, 0)], constant_values=255)


def transparent(image: np.ndarray, radius: float) -> np.ndarray:
    """With corners that are rounded by this share of each side. 0.5 leaves an ellipse."""
    y, x = (abs(np.linspace(-0.5, 0.5, length)) - 0.5 + radius for length in image.shape[:2])
    opaque = np.hypot(y.clip(0)[:, None], x.clip(0)) <= radius
    return np.dstack([image * opaque[..., None], opaque * np.uint8(255)])


FRAMES: dict[str, Callable[[np.ndarray], np.ndarray | bytes]] = {
    "none": lambda image: image,
    "black bars": bars,
    "white border": border,
    "transparent corners": lambda image: transparent(image, 0.2),
    "transparent outside an ellipse": lambda image: transparent(image, 0.5),
    "none, saved as JPEG 85": lambda image: encode_jpeg(image, 85),
    "black bars, saved as JPEG 85": lambda image: encode_jpeg(bars(image), 85),
    "white border, saved as JPEG 85": lambda image: encode_jpeg(border(image), 85),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--photos", type=int, default=100)
    options = parser.parse_args()
    tune_process()
    files = [file for file in find_images([options.folder])[0] if "edgemask" not in file]
    files = files[:: max(1, len(files) // options.photos)][: options.photos]
    localizer, rows = Localizer.load(), []
    for name, frame in FRAMES.items():
        results = localizer.each(frame(read_image(file)) for file in files)
        rows.append([name, sum(found.flagged for found in results)])
    print(Table(["frame", f"flagged of {len(files)}"], rows).markdown())


if __name__ == "__main__":
    main()
