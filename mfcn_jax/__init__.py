"""Find spliced regions in photos: MFCN in JAX, and DWT-DRLBP with an SVM."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, because JAX alone takes over a second.
_HOMES = {
    "InputError": "errors",
    "Localizer": "inference.localizer",
    "MFCN": "models.network",
    "Recipe": "training.recipe",
    "evaluate": "workflows.evaluate",
    "open_dataset": "datasets.opening",
    "train": "training.loop",
    "tune_process": "runtime.process",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
