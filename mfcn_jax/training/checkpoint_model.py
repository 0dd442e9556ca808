"""The network of a run that has begun, and any of its checkpoints as a model."""

import hashlib

import numpy as np

from mfcn_jax.errors import InputError
from mfcn_jax.models.encoders import EncoderSpec
from mfcn_jax.models.file import Model, chosen_encoder
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.weights import set_arrays
from mfcn_jax.storage import paths
from mfcn_jax.training import run_folder
from mfcn_jax.training.checkpoints import read_arrays
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.state import divide, flat


def network_to_fill(folder: str, recipe: Recipe, encoder: EncoderSpec) -> MFCN:
    """The run's network with its frozen weights. A checkpoint holds the rest."""
    network = MFCN(encoder, edge=recipe.edge, seed=None, lora=recipe.lora)
    wanted = {name: array.shape for name, array in flat(divide(network, recipe.freeze)[1]).items()}
    if wanted:
        frozen = run_folder.read_arrays(folder, run_folder.FROZEN)
        if wanted != {name: array.shape for name, array in frozen.items()}:
            raise InputError(f"the frozen weights of {folder} are not this encoder's")
        set_arrays(network, frozen)
    return network


def is_checkpoint(path: paths.PathLike | None) -> bool:
    """Whether `path` has the form RUN/checkpoints/STEP."""
    whole = paths.real(path or "")
    return paths.name(whole).isdigit() and paths.name(paths.parent(whole)) == run_folder.CHECKPOINTS


def _run_of(path: paths.PathLike) -> tuple[str, Recipe]:
    if not paths.is_dir(path := paths.real(paths.checked(path))):
        raise InputError(f"the checkpoint {path} does not exist")
    folder = paths.parent(paths.parent(path))
    return folder, Recipe.load(paths.join(folder, run_folder.RECIPE))


def stored_encoder(path: paths.PathLike) -> str:
    """The name of the encoder that a checkpoint was made with. Nothing is imported."""
    return _run_of(path)[1].encoder


def load(path: paths.PathLike, encoder: EncoderSpec | None = None) -> Model:
    """A checkpoint's weights, averaged if the run averages. No thresholds were fitted for them."""
    folder, recipe = _run_of(path)
    network = network_to_fill(folder, recipe, chosen_encoder(path, recipe.encoder, encoder))
    saved = read_arrays(path, "parameters", "statistics", "average")
    arrays = flat(saved.get("average") or saved["parameters"], saved.get("statistics", {}))
    set_arrays(network, arrays)
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    seen = None
    if paths.exists(paths.join(folder, run_folder.SEEN)):
        seen = run_folder.read_arrays(folder, run_folder.SEEN)
    return Model(
        network,
        recipe.sides,
        recipe.mirror,
        path=paths.real(path),
        sha256=digest.hexdigest(),
        seen=seen,
    )
