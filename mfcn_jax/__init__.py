"""Find spliced regions in photos: MFCN in JAX, and DWT-DRLBP with an SVM."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mfcn_jax.datasets.opening import open_dataset as open_dataset
    from mfcn_jax.decoding.photos import Photo as Photo
    from mfcn_jax.errors import InputError as InputError
    from mfcn_jax.errors import NotApplicable as NotApplicable
    from mfcn_jax.inference.localizer import Localizer as Localizer
    from mfcn_jax.localizers.found import Found as Found
    from mfcn_jax.localizers.interface import Prediction as Prediction
    from mfcn_jax.localizers.interface import Predictor as Predictor
    from mfcn_jax.models.network import MFCN as MFCN
    from mfcn_jax.runtime.process import tune_process as tune_process
    from mfcn_jax.training.loop import train as train
    from mfcn_jax.training.recipe import Recipe as Recipe
    from mfcn_jax.workflows.evaluate import evaluate as evaluate

__version__ = "0.1.0"

# Imported on first use, because JAX alone takes over a second.
_HOMES = {
    "Found": "localizers.found",
    "InputError": "errors",
    "Localizer": "inference.localizer",
    "MFCN": "models.network",
    "NotApplicable": "errors",
    "Photo": "decoding.photos",
    "Prediction": "localizers.interface",
    "Predictor": "localizers.interface",
    "Recipe": "training.recipe",
    "evaluate": "workflows.evaluate",
    "open_dataset": "datasets.opening",
    "train": "training.loop",
    "tune_process": "runtime.process",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
