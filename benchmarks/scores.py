"""Scoring saved maps against scikit-learn: `python -m benchmarks.scores DATA MAPS`."""

import argparse
import dataclasses

import numpy as np
from PIL import Image
from sklearn import metrics

from benchmarks.turns import in_turns
from mfcn_jax import evaluate, open_dataset
from mfcn_jax.datasets.folders import list_images, pair


def sklearn_scores(levels: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Our pixel scores, with the best thresholds read off one curve and not tried one by one."""
    levels, truth = levels.ravel(), mask.ravel()
    found = levels >= 128
    fpr, tpr, _ = metrics.roc_curve(truth, levels, drop_intermediate=False)
    positives, negatives = float(truth.sum()), float((~truth).sum())
    tp, fp = tpr * positives, fpr * negatives
    spread = np.sqrt((tp + fp) * positives * negatives * (positives + negatives - tp - fp))
    return {
        "f1": metrics.f1_score(truth, found),
        "mcc": metrics.matthews_corrcoef(truth, found),
        "iou": metrics.jaccard_score(truth, found),
        "f1_best": (2 * tp / (tp + fp + positives)).max(),
        "mcc_best": ((tp * negatives - fp * positives) / np.maximum(spread, 1)).max(),
        "auc": metrics.auc(fpr, tpr),
        "ap": metrics.average_precision_score(truth, levels),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("maps")
    parser.add_argument("--images", type=int, default=150)
    options = parser.parse_args()
    dataset = open_dataset(options.data)
    paths = pair([sample.image for sample in dataset.samples], list_images(options.maps))[0]
    samples = [s for s in dataset.samples if s.tampered and s.image in paths][: options.images]
    dataset = dataclasses.replace(dataset, samples=samples)

    def theirs() -> dict[str, float]:
        maps = ((np.asarray(Image.open(paths[s.image])), s) for s in samples)
        rows = [sklearn_scores(levels, sample.read_mask(levels.shape)) for levels, sample in maps]
        return {name: np.mean([row[name] for row in rows]) for name in rows[0]}

    ours, reference = in_turns(
        f"{len(samples)} maps", lambda: evaluate(dataset, maps=options.maps).pixel, theirs
    )
    np.testing.assert_allclose(list(ours.values()), list(reference.values()), atol=1e-9)


if __name__ == "__main__":
    main()
