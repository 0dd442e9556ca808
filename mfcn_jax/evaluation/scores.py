"""Every score of a map, from two histograms."""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image

PIXEL_SCORES = ("f1", "mcc", "iou", "f1_best", "mcc_best", "auc", "ap")
SPLICED = 128  # The level of a saved map from which a pixel counts as spliced.
_TOP_SHARE = 0.01

Histograms = Int[np.ndarray, "*images 2 256"]  # Of the authentic pixels, then the tampered ones.
Curve = Float[np.ndarray, "*images 256"]  # A value at each threshold.
PerImage = Float[np.ndarray, " *images"]


def count_levels(
    levels: UInt8[np.ndarray, "h w"], mask: Bool[np.ndarray, "h w"] | None = None
) -> Int[np.ndarray, "2 256"]:
    """How many authentic and how many tampered pixels of a uint8 map have each level."""
    image = Image.fromarray(levels)
    counts = np.zeros((2, 256), np.int64)
    if mask is not None:
        counts[1] = image.histogram(Image.fromarray(mask.astype(bool, copy=False).view(np.uint8)))
    counts[0] = image.histogram() - counts[1]
    return counts


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _at_or_above(counts: Histograms) -> tuple[Curve, Curve]:
    """False and true positives at every threshold."""
    above = counts[..., ::-1].cumsum(-1, dtype=float)[..., ::-1]
    return above[..., 0, :], above[..., 1, :]


def f1_curve(counts: Histograms) -> Curve:
    """F1 when each level in turn, and all above it, is called spliced."""
    fp, tp = _at_or_above(counts)
    return _ratio(2 * tp, tp + fp + tp[..., :1])


def pixel_scores(counts: Histograms) -> dict[str, PerImage]:
    """Each of `PIXEL_SCORES`. NaN marks a score that does not exist."""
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


def floor_counts(counts: Histograms) -> Histograms:
    """The counts of a map that calls every pixel spliced."""
    floor = np.zeros_like(counts)
    floor[..., 255] = counts.sum(-1)
    return floor


def peak(counts: Int[np.ndarray, "*images classes 256"]) -> PerImage:
    """How suspect a whole map is, 0..1: the mean of its highest 1%."""
    histogram = counts.sum(-2)[..., ::-1]
    wanted = np.ceil(histogram.sum(-1, keepdims=True) * _TOP_SHARE)
    taken = np.diff(np.minimum(histogram.cumsum(-1), wanted), prepend=0)
    return (taken * np.arange(255, -1, -1)).sum(-1) / (255 * wanted[..., 0])


def image_auc(
    tampered: Float[np.ndarray, " t"], authentic: Float[np.ndarray, " a"]
) -> float | None:
    """The chance that a tampered image's score is above an authentic one's."""
    if not (len(tampered) and len(authentic)):
        return None
    ordered = np.sort(authentic)
    below = np.searchsorted(ordered, tampered, "left") + np.searchsorted(ordered, tampered, "right")
    return float(below.mean() / (2 * len(authentic)))


def mean(values: Float[np.ndarray, " n"]) -> float | None:
    """The mean of the values that exist, or None if none does."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else None
