"""How much a score would vary on another draw of images."""

import numpy as np

from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.scores import PIXEL_SCORES, image_auc

_DRAWS = 1000


def intervals(result: Evaluation) -> dict[str, list[float] | None]:
    """The 95% percentile-bootstrap interval of each pixel score, and of `image_auc`.

    The draws depend only on the numbers of images, so methods on one dataset share them.
    """
    found: dict[str, list[float] | None] = {}
    for name in PIXEL_SCORES:
        found[name] = _of_mean(result.per_image[name])
    score, rng = result.per_image["score"], np.random.default_rng(0)
    classes = score[result.labels], score[~result.labels]
    draws = range(_DRAWS if result.tampered and result.authentic else 0)
    return found | {
        "image_auc": _ends([image_auc(*(_draw(rng, c) for c in classes)) for _ in draws])
    }


def gain(result: Evaluation, baseline: Evaluation) -> list[float] | None:
    """The 95% interval of how far `f1` lies above the baseline's, paired image by image."""
    return _of_mean(result.per_image["f1"] - baseline.per_image["f1"])


def _of_mean(values: np.ndarray) -> list[float] | None:
    values, rng = values[~np.isnan(values)], np.random.default_rng(0)
    return _ends([_draw(rng, values).mean() for _ in range(_DRAWS if len(values) else 0)])


def _draw(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return values[rng.integers(len(values), size=len(values))]


def _ends(estimates: list) -> list[float] | None:
    return np.percentile(estimates, [2.5, 97.5]).tolist() if estimates else None
