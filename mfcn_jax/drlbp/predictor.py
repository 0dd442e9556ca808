"""DWT-DRLBP as a localiser, for `locate`, `evaluate` and `compare`."""

import hashlib

from mfcn_jax.datasets.seen import Seen
from mfcn_jax.decoding.photos import Photo
from mfcn_jax.drlbp.model import decode_model, read_model_file
from mfcn_jax.localizers.interface import Prediction, Predictor
from mfcn_jax.storage import paths


class DRLBPPredictor(Predictor):
    """The model in a file from `mfcn drlbp fit`. It scores the whole photo, and finds no region."""

    name = "DWT-DRLBP"
    thread_safe = repeatable = True

    def __init__(self, path: paths.PathLike) -> None:
        content = read_model_file(path)
        (self._descriptor, self._classifier), self._seen = decode_model(content, str(path))
        self._sha256 = hashlib.sha256(content).hexdigest()

    def predict(self, photo: Photo) -> Prediction:
        features = self._descriptor.describe_colour(photo)
        return Prediction(score=float(self._classifier.predict_proba(features[None])[0, 1]))

    def describe(self) -> dict[str, object]:
        return {"model": self.name, "model_sha256": self._sha256}

    def seen(self) -> Seen | None:
        return self._seen
