"""Predicting a file's label from its header alone.

In many datasets the tampered images were saved by another program than the authentic ones. A
classifier can then score well without seeing any tampering, and this measures how well.
"""

import os

import numpy as np
from PIL import JpegImagePlugin

from mfcn_jax.decoding.formats import displayed_size, open_image
from mfcn_jax.errors import Unreadable


def header_features(path: str) -> dict[str, float | str]:
    """The format, size and compression settings of a file. No pixel is decoded."""
    try:
        return _features(path)
    except Unreadable:  # Pillow cannot open every TIFF that can be decoded.
        size = displayed_size(path)
        return {"suffix": os.path.splitext(path)[1], "longer": max(size), "shorter": min(size)}


def _features(path: str) -> dict[str, float | str]:
    with open_image(path) as image:
        features: dict[str, float | str] = {
            "format": str(image.format),
            "suffix": os.path.splitext(path)[1],
            "mode": image.mode,
            "longer": max(image.size),
            "shorter": min(image.size),
            "compression": str(image.info.get("compression")),
            **{f"has {key}": 1 for key in image.info},
        }
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            features["subsampling"] = JpegImagePlugin.get_sampling(image)
            for number, table in image.quantization.items():
                features |= {f"table {number} {i}": step for i, step in enumerate(table)}
    return features


def header_accuracy(features: list[dict[str, float | str]], labels: np.ndarray) -> float | None:
    """The 5-fold accuracy of a random forest on headers. None if a class has under 5 images."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    if np.bincount(labels, minlength=2).min() < 5:
        return None
    table = DictVectorizer(dtype=np.float32, sparse=False).fit_transform(features)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    forest = RandomForestClassifier(30, random_state=0)
    return float(cross_val_score(forest, table, labels, cv=folds).mean())


def gives_label_away(accuracy: float | None, guessing: float) -> bool | None:
    """Whether an accuracy from headers is far enough above guessing to distort a result."""
    return None if accuracy is None else accuracy > guessing + min(0.1, (1 - guessing) / 2)


def majority_share(labels: np.ndarray) -> float:
    """The accuracy of always guessing the larger class."""
    return float(max(labels.mean(), 1 - labels.mean()))
