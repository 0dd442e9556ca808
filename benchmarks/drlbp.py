"""DWT-DRLBP against scikit-image and stock scikit-learn, on one core each.

`python -m benchmarks.drlbp DATA`
"""

import argparse
import warnings

import numpy as np
import pywt
from skimage.color import rgb2ycbcr
from skimage.feature import local_binary_pattern
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.turns import in_turns
from mfcn_jax import open_dataset
from mfcn_jax.decoding.images import read_image
from mfcn_jax.drlbp import DWTDRLBP
from mfcn_jax.drlbp.classifier import C_GRID, GAMMA_GRID
from mfcn_jax.drlbp.search import grid_search


def skimage_features(image: np.ndarray, wavelet: str) -> np.ndarray:
    """The same work. The values differ, as scikit-image interpolates the diagonal neighbours."""
    features = []
    for plane in np.moveaxis(rgb2ycbcr(image), 2, 0)[1:]:
        low, details = pywt.dwt2(plane, wavelet)
        for band in low, *details:
            codes = local_binary_pattern(band, 8, 1).astype(int)
            counts = np.bincount(codes.ravel(), np.hypot(*np.gradient(band)).ravel(), 256)
            both = np.r_[counts[:128] + counts[:127:-1], abs(counts[:128] - counts[:127:-1])]
            features.append(both / (both.sum() or 1))
    return np.concatenate(features)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=900, help="for the grid search")
    options = parser.parse_args()
    samples = open_dataset(options.data, masks=False).samples
    samples = [
        samples[i] for i in np.random.default_rng(0).permutation(len(samples))[: options.images]
    ]
    features = minmax_scale(np.sqrt(DWTDRLBP().transform(s.image for s in samples)))
    features, labels = features - features.mean(0), np.array([s.tampered for s in samples], int)
    images = [read_image(sample.image) for sample in samples[:60]]
    folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(features, labels))
    stock = GridSearchCV(SVC(), {"C": C_GRID, "gamma": GAMMA_GRID}, cv=folds, refit=False)
    warnings.filterwarnings("ignore", "Applying `local_binary_pattern`")
    with threadpool_limits(1):
        for wavelet in "db4", "haar":
            in_turns(
                f"{wavelet} features of {len(images)} images",
                lambda wavelet=wavelet: DWTDRLBP(wavelet, n_jobs=1).transform(images),
                lambda wavelet=wavelet: [skimage_features(image, wavelet) for image in images],
            )
        ours, theirs = in_turns(
            f"grid search on {len(labels)} images",
            lambda: grid_search(features, labels, folds, C_GRID, GAMMA_GRID, threads=1)[:2],
            lambda: tuple(stock.fit(features, labels).best_params_.values()),
            rounds=1,
        )
    print(f"C and gamma: {ours} and {theirs}")


if __name__ == "__main__":
    main()
