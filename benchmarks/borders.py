"""How often untouched photos are flagged as they are, and with a frame around them.

python -m benchmarks.borders PHOTOS [--side 768] [--model M]
"""

import argparse
import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from mfcn_jax import Localizer
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.decoding.images import read_image, shrink
from mfcn_jax.evaluation.verdict import FLAGGED


def bars(photo: np.ndarray) -> np.ndarray:
    return np.pad(photo, [(len(photo) // 7,) * 2, (0, 0), (0, 0)])


def border(photo: np.ndarray) -> np.ndarray:
    return np.pad(photo, [(len(photo) // 17,) * 2] * 2 + [(0, 0)], constant_values=255)


def corners(photo: np.ndarray, radius: float) -> np.ndarray:
    """Transparent outside rounded corners, whose radius is a share of the shorter side."""
    size = np.array(photo.shape[:2])
    reach = radius * size.min()
    rows, columns = (np.maximum(abs(np.arange(n) - (n - 1) / 2) - n / 2 + reach, 0) for n in size)
    alpha = np.rint(255 * (reach - np.hypot(rows[:, None], columns) + 0.5).clip(0, 1))
    return np.dstack([photo * (alpha > 0)[..., None], alpha]).astype(np.uint8)


def tilted(photo: np.ndarray) -> np.ndarray:
    """Transparent outside a rectangle that is turned by 8 degrees, as after straightening."""
    alpha = np.asarray(Image.new("L", photo.shape[1::-1], 255).rotate(8))
    return np.dstack([photo * (alpha > 0)[..., None], alpha])


def jpeg(photo: np.ndarray) -> bytes:
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


FRAMES: dict[str, Callable[[np.ndarray], np.ndarray | bytes]] = {
    "as it is": lambda photo: photo,
    "black bars": bars,
    "white border": border,
    "rounded transparent corners": lambda photo: corners(photo, 0.2),
    "half-round transparent ends": lambda photo: corners(photo, 0.5),
    "tilted transparent corners": tilted,
    "as it is, JPEG 85": jpeg,
    "black bars, JPEG 85": lambda photo: jpeg(bars(photo)),
    "white border, JPEG 85": lambda photo: jpeg(border(photo)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--side", type=int, default=768, help="larger photos are reduced to it")
    parser.add_argument("--model")
    options = parser.parse_args()
    localizer = Localizer.load(options.model)
    photos = [
        shrink(read_image(s.image), options.side) for s in open_photos(options.photos).samples
    ]
    for name, frame in FRAMES.items():
        flagged = sum(found.verdict == FLAGGED for found in localizer.each(map(frame, photos)))
        print(f"{name}: {flagged} of {len(photos)} flagged", flush=True)


if __name__ == "__main__":
    main()
