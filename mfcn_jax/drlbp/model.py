"""The DWT-DRLBP model file: safetensors arrays, with one JSON object in the metadata."""

import json
import os
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from sklearn.pipeline import Pipeline, make_pipeline

from mfcn_jax.drlbp.classifier import SpliceClassifier
from mfcn_jax.drlbp.descriptor import DWTDRLBP
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.storage.output import write_bytes

FORMAT = 1
_KEY = "mfcn-drlbp"
_ARRAYS = ("centre_", "scale_", "support_vectors_", "dual_coef_")
_NUMBERS = ("C_", "gamma_", "intercept_", "slope_", "n_features_in_")


def save_model(model: Pipeline, path: str | os.PathLike[str]) -> None:
    """Write a fitted pipeline of a `DWTDRLBP` and a `SpliceClassifier`."""
    descriptor, classifier = model
    header = {
        "format": FORMAT,
        "descriptor": descriptor.get_params() | {"n_jobs": None},
        "classifier": classifier.get_params(),
        "classes": classifier.classes_.tolist(),
        "fitted": {name: getattr(classifier, name) for name in _NUMBERS},
    }
    arrays = {name: np.ascontiguousarray(getattr(classifier, name)) for name in _ARRAYS}
    write_bytes(Path(path), save(arrays, {_KEY: json.dumps(header, default=np.generic.item)}))


def load_model(path: str | os.PathLike[str]) -> Pipeline:
    """The pipeline, whose `predict` and `predict_proba` take a list of images."""
    if not os.path.isfile(path):
        raise InputError(f"the model {path} does not exist or is not a file")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            check_format(path, header["format"], FORMAT)
            fitted = {name: file.get_tensor(name) for name in _ARRAYS}
        fitted |= {name: header["fitted"][name] for name in _NUMBERS}
        if not all(np.isfinite(value).all() for value in fitted.values()):
            raise InputError(f"{path} is damaged: it holds numbers that are not finite")
        classifier = SpliceClassifier(**header["classifier"])
        for name, value in (fitted | {"classes_": np.array(header["classes"])}).items():
            setattr(classifier, name, value)
        return make_pipeline(DWTDRLBP(**header["descriptor"]).fit(), classifier)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged or is not a DWT-DRLBP model file ({error})") from error
