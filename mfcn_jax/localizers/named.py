"""The localisers that `--model` takes by name."""

import os
import pkgutil
import re
import sys

from mfcn_jax.errors import InputError
from mfcn_jax.localizers.interface import FunctionPredictor, Predictor

# One line for each method that needs no model file: "name": "package.module:PredictorClass".
BUILT_IN: dict[str, str] = {}
_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_reference(text: str) -> bool:
    """Whether `text` has the form `package.module:name`."""
    return _REFERENCE.fullmatch(text) is not None


def import_predictor(reference: str) -> Predictor:
    """The function, `Predictor` or `Predictor` class at `package.module:name`.

    This imports code, so `reference` must come from the user and never from a stored file.
    """
    added = [] if {"", os.getcwd()} & set(sys.path) else [os.getcwd()]
    sys.path += added  # An installed command does not look in the working directory.
    try:
        found = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{reference} is no file, and cannot be imported: {error}") from error
    finally:
        for folder in added:
            sys.path.remove(folder)
    return as_predictor(found)


def as_predictor(method: object) -> Predictor:
    """A `Predictor`, a subclass of it, or a function of pixels, as a `Predictor`."""
    if isinstance(method, type) and issubclass(method, Predictor):
        return method()
    if isinstance(method, Predictor):
        return method
    if callable(method) and not isinstance(method, type):
        return FunctionPredictor(method)
    raise InputError(
        f"a localiser is made from a Model, a Predictor or a function, not {type(method).__name__}"
    )
