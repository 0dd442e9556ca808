"""Every score of a map, from two histograms."""

import numpy as np
from PIL import Image

PIXEL_SCORES = ("f1", "mcc", "iou", "f1_best", "mcc_best", "auc", "ap")
SPLICED = 128  # The level of a saved map from which a pixel counts as spliced.
_TOP_SHARE = 0.01


def count_levels(levels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """(2, 256): how many authentic and how many tampered pixels of a uint8 map have each level."""
    image = Image.fromarray(levels)
    counts = np.zeros((2, 256), np.int64)
    if mask is not None:
        counts[1] = image.histogram(Image.fromarray(mask.astype(bool, copy=False).view(np.uint8)))
    counts[0] = image.histogram() - counts[1]
    return counts


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _at_or_above(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positives, each (..., 256), at every threshold."""
    above = counts[..., ::-1].cumsum(-1, dtype=float)[..., ::-1]
    return above[..., 0, :], above[..., 1, :]


def f1_curve(counts: np.ndarray) -> np.ndarray:
    """(..., 256): F1 when each level in turn, and all above it, is called spliced."""
    fp, tp = _at_or_above(counts)
    return _ratio(2 * tp, tp + fp + tp[..., :1])


def pixel_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Each of `PIXEL_SCORES` for counts (..., 2, 256). NaN marks a score that does not exist."""
    fp, tp = _at_or_above(counts)
    negatives, positives = fp[..., :1], tp[..., :1]
    tn, fn = negatives - fp, positives - tp
    f1 = f1_curve(counts)
    mcc = _ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * positives * negatives * (tn + fn)))
    wins = counts[..., 0, :] * (tp - counts[..., 1, :] / 2)  # A tie is half a win.
    scores = {
        "f1": f1[..., SPLICED],
        "mcc": mcc[..., SPLICED],
        "iou": _ratio(tp, positives + fp)[..., SPLICED],
        "f1_best": f1.max(-1),
        "mcc_best": mcc.max(-1),
        "auc": np.where(negatives[..., 0] > 0, _ratio(wins, positives * negatives).sum(-1), np.nan),
        "ap": _ratio(counts[..., 1, :] * tp, (tp + fp) * positives).sum(-1),
    }
    return {name: np.where(positives[..., 0] > 0, value, np.nan) for name, value in scores.items()}


def floor_counts(counts: np.ndarray) -> np.ndarray:
    """The counts of a map that calls every pixel spliced."""
    floor = np.zeros_like(counts)
    floor[..., 255] = counts.sum(-1)
    return floor


def peak(counts: np.ndarray) -> np.ndarray:
    """How suspect a whole map is, 0..1: the mean of its highest hundredth."""
    histogram = counts.sum(-2)[..., ::-1]
    wanted = np.ceil(histogram.sum(-1, keepdims=True) * _TOP_SHARE)
    taken = np.diff(np.minimum(histogram.cumsum(-1), wanted), prepend=0)
    return (taken * np.arange(255, -1, -1)).sum(-1) / (255 * wanted[..., 0])


def image_auc(tampered: np.ndarray, authentic: np.ndarray) -> float | None:
    """The chance that a tampered image's score is above an authentic one's."""
    if not (len(tampered) and len(authentic)):
        return None
    ordered = np.sort(authentic)
    below = np.searchsorted(ordered, tampered, "left") + np.searchsorted(ordered, tampered, "right")
    return float(below.mean() / (2 * len(authentic)))


def mean(values: np.ndarray) -> float | None:
    """The mean of the values that exist, or None if none does."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else None
