"""The DWT-DRLBP model file: safetensors arrays, with one JSON object in the metadata."""

import json
from collections.abc import Mapping

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save
from sklearn.pipeline import Pipeline, make_pipeline

from mfcn_jax.datasets.seen import Seen
from mfcn_jax.drlbp.classifier import SpliceClassifier
from mfcn_jax.drlbp.descriptor import DWTDRLBP
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim_file
from mfcn_jax.storage.record import Json

FORMAT = 1
FIT = "drlbp fit"
_KEY, _SEEN = "mfcn-drlbp", "seen/"
_ARRAYS = ("centre_", "scale_", "support_vectors_", "dual_coef_")
_NUMBERS = ("C_", "gamma_", "intercept_", "slope_", "n_features_in_")
_LONGEST_HEADER = 2**16


def settings(descriptor: DWTDRLBP, classifier: SpliceClassifier) -> Json:
    """The settings that decide a result, as JSON values."""
    chosen = descriptor.get_params() | classifier.get_params()
    del chosen["n_jobs"]
    return json.loads(json.dumps(chosen, default=np.generic.item))


def encode_model(model: Pipeline, data: str | None = None, seen: Seen | None = None) -> bytes:
    """The file's content. `data` is a digest that tells one job's datasets from another's."""
    descriptor, classifier = model
    header = {
        "format": FORMAT,
        "descriptor": descriptor.get_params() | {"n_jobs": None},
        "classifier": classifier.get_params(),
        "classes": classifier.classes_.tolist(),
        "fitted": {name: getattr(classifier, name) for name in _NUMBERS},
        "data": data,
    }
    arrays = {name: np.ascontiguousarray(getattr(classifier, name)) for name in _ARRAYS}
    arrays |= {_SEEN + name: hashes for name, hashes in (seen or {}).items()}
    return save(arrays, {_KEY: json.dumps(header, default=np.generic.item)})


def save_model(model: Pipeline, path: paths.PathLike) -> None:
    """Write a fitted pipeline of a `DWTDRLBP` and a `SpliceClassifier`.

    It replaces an earlier DWT-DRLBP model of that name, but no other file.
    """
    with claim_file(path, FIT, {}, stored_identity) as write:
        write(encode_model(model))


def stored_identity(path: str) -> Mapping[str, object] | None:
    """The settings and data of the job that wrote a model file, or None for another file."""
    if not is_model_file(path):
        return None
    content = paths.read_bytes(path)
    data = (_header(content) or {}).get("data")
    return settings(*decode_model(content, path)[0]) | ({"data": data} if data else {})


def is_model_file(path: paths.PathLike) -> bool:
    """Whether `path` is a DWT-DRLBP model, and not a network's or any other file."""
    return paths.is_file(path) and _header(paths.read_bytes(path, _LONGEST_HEADER)) is not None


def load_model(path: paths.PathLike) -> Pipeline:
    """The pipeline, whose `predict` and `predict_proba` take a list of images."""
    return decode_model(read_model_file(path), paths.checked(path))[0]


def read_model_file(path: paths.PathLike) -> bytes:
    if not paths.is_file(path := paths.checked(path)):
        raise InputError(f"the model {path} does not exist or is not a file")
    if not is_model_file(path):
        raise InputError(f"{path} is damaged or is not a DWT-DRLBP model file")
    return paths.read_bytes(path)


def decode_model(content: bytes, path: str) -> tuple[Pipeline, Seen | None]:
    """The pipeline, and the images that it was fitted on if the file says so."""
    try:
        header = _header(content) or {}
        check_format(path, header["format"], FORMAT)
        arrays = load(content)
        fitted = {name: arrays[name] for name in _ARRAYS}
        fitted |= {name: header["fitted"][name] for name in _NUMBERS}
        if not all(np.isfinite(value).all() for value in fitted.values()):
            raise InputError(f"{path} is damaged: it holds numbers that are not finite")
        classifier = SpliceClassifier(**header["classifier"])
        for name, value in (fitted | {"classes_": np.array(header["classes"])}).items():
            setattr(classifier, name, value)
        seen = {n.removeprefix(_SEEN): a for n, a in arrays.items() if n.startswith(_SEEN)}
        return make_pipeline(DWTDRLBP(**header["descriptor"]).fit(), classifier), seen or None
    except (SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error})") from error


def _header(content: bytes) -> Json | None:
    """Our JSON object. The safetensors library gives metadata only for a local file."""
    length = int.from_bytes(content[:8], "little")
    try:
        return dict(json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY]))
    except (ValueError, KeyError, TypeError):
        return None
