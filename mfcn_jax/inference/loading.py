"""From what a user gives as `--model` to a localiser's method."""

import os
from typing import TYPE_CHECKING

from mfcn_jax.errors import InputError
from mfcn_jax.localizers import named
from mfcn_jax.localizers.interface import Predictor
from mfcn_jax.storage import paths

if TYPE_CHECKING:
    from mfcn_jax.models.file import Model


def open_model(
    model: str | os.PathLike[str] | None, encoder: str | type | None = None
) -> "Model | Predictor":
    """A built-in name wins over a file or folder of that name, which is `./name`."""
    if (predictor := _without_network(model)) is None:
        return _network(model, encoder)
    if encoder is not None:
        raise InputError(f"an encoder applies only to a network, and {model} is none")
    return predictor


def is_network(model: str | None) -> bool:
    """Whether `open_model` would look for a network. It imports nothing."""
    if model is None:
        return True
    return not (model in named.BUILT_IN or _is_import(model) or _is_drlbp(paths.checked(model)))


def own_encoder(model: str) -> str | None:
    """The `package.module:Class` that a model was trained with, if it is not a built-in one."""
    if not is_network(model):
        return None
    from mfcn_jax.models.file import stored_encoder
    from mfcn_jax.training import checkpoint_model

    checkpoint = checkpoint_model.is_checkpoint(model)
    name = checkpoint_model.stored_encoder(model) if checkpoint else stored_encoder(model)
    return name if ":" in name else None


def _without_network(model: str | os.PathLike[str] | None) -> Predictor | None:
    if model is None:
        return None
    if isinstance(model, str) and (model in named.BUILT_IN or _is_import(model)):
        return named.import_predictor(named.BUILT_IN.get(model, model))
    if _is_drlbp(path := paths.checked(model)):
        from mfcn_jax.drlbp.predictor import DRLBPPredictor

        return DRLBPPredictor(path)
    return None


def _is_import(model: str) -> bool:
    return named.is_reference(model) and not paths.exists(model)


def _is_drlbp(path: str) -> bool:
    """By the metadata's key, which a safetensors file begins with. It spares importing either."""
    return paths.is_file(path) and b'"mfcn-drlbp"' in paths.read_bytes(path, 256)


def _network(model: str | os.PathLike[str] | None, encoder: str | type | None) -> "Model":
    from mfcn_jax.models.file import Model
    from mfcn_jax.runtime.settings import standard_jax

    with standard_jax():
        # Importing Orbax takes seconds, so only a path that may be a checkpoint pays for it.
        if model is not None and paths.name(paths.real(model)).isdecimal():
            from mfcn_jax.training import checkpoint_model

            if checkpoint_model.is_checkpoint(model):
                return checkpoint_model.load(model, encoder)
        return Model.load(model, encoder)
