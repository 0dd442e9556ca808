"""The folder of a run: one run at a time, of one recipe, on one set of data."""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np

from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.datasets.splits import TRAIN, VALIDATION
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.models.encoders import same_encoder
from mfcn_jax.models.file import MODEL_FILE
from mfcn_jax.storage import folder as owner
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import MARKER, write_bytes, write_json, write_text
from mfcn_jax.training import processes
from mfcn_jax.training.checkpoints import steps_in
from mfcn_jax.training.metrics import METRICS
from mfcn_jax.training.probes import Probe
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.recipe_file import flatten
from mfcn_jax.training.sources import TrainingData

FORMAT = 2
RECIPE, RUN, BEST_FILE = "recipe.toml", "run.json", "best.safetensors"
CHECKPOINTS, FORGED = "checkpoints", "validation"
SEEN, FROZEN = "seen.npz", "frozen.npz"
_OWN = (
    RECIPE,
    RUN,
    TRAIN,
    VALIDATION,
    METRICS,
    MODEL_FILE,
    BEST_FILE,
    CHECKPOINTS,
    FORGED,
    SEEN,
    FROZEN,
)
# These leave every update as it is.
_FREE_KEYS = {
    *("steps", "log_every", "checkpoint_every", "keep_checkpoints"),
    *("mirror", "float16_file", "shard", "rematerialize"),
}
_ELSEWHERE = "choose another output folder"


class RunFile(msgspec.Struct):
    """What `run.json` holds. The defaults are those of a run of format 1.

    Attributes:
        data: digests of the datasets.
        held_out: the split, as the numbers of the images that are not trained on.
        grain_order: how small datasets are shuffled; see `loader.stream.Stream`.
        loss, optimizer: what identifies the caller's own, if there are any.
    """

    format: int
    data: dict[str, list[str]]
    grain_order: bool = True
    loss: Probe | None = None
    optimizer: Probe | None = None
    held_out: list[int] | None = None


def read_run_file(folder: str) -> RunFile:
    path = paths.join(folder, RUN)
    try:
        content = json.loads(paths.read_bytes(path))
        check_format(path, content["format"], FORMAT)
        return msgspec.convert(content, RunFile)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, msgspec.MsgspecError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


@contextlib.contextmanager
def claim(folder: str, recipe: Recipe, labelled: bool, forging: bool) -> Iterator[RunFile | None]:
    """Hold `folder` for this recipe, or say why that would lose something. Gives the run to resume.

    A run that failed before its first checkpoint has nothing to lose, and starts again.
    `labelled` and `forging` say whether the run has datasets with masks, and photos.
    """
    with contextlib.ExitStack() as stack:
        stored = read_run_file(folder) if paths.exists(paths.join(folder, RUN)) else None
        if processes.is_leader():
            held = stack.enter_context(owner.claim(folder, "train", alone=True))
        saved = steps_in(paths.join(folder, CHECKPOINTS))
        if saved and stored:
            _check_recipe(folder, recipe, labelled, forging)
        elif saved:
            raise InputError(f"{folder} has checkpoints but no {RUN}; restore it, or {_ELSEWHERE}")
        elif any(paths.exists(paths.join(folder, name)) for name in (MODEL_FILE, BEST_FILE)):
            raise InputError(
                f"{folder} has a finished model, and no checkpoint to go on from; "
                f"{_ELSEWHERE}, and start from this model with --set start={folder}"
            )
        if processes.is_leader():
            held.own(*_OWN, MARKER)
            if not saved:
                held.remove(FORGED)  # It may have been forged from other photos.
        yield stored if saved else None


def _check_recipe(folder: str, recipe: Recipe, labelled: bool, forging: bool) -> None:
    stored = Recipe.load(paths.join(folder, RECIPE))
    if recipe.steps < stored.steps:
        raise InputError(f"{folder} is a run of {stored.steps} steps, which can only be raised")
    old, new = flatten(stored), flatten(recipe)
    free = _FREE_KEYS.union(recipe.idle_keys(), () if labelled else ["sides"])
    free |= {key for key in old if key.startswith("forge.") and not forging}
    free |= {"encoder"} if same_encoder(stored.encoder, recipe.encoder) else set()
    if changed := [key for key in old if old[key] != new[key] and key not in free]:
        changes = ", ".join(f"{key} was {old[key]!r} and is now {new[key]!r}" for key in changed)
        raise InputError(f"{folder} has another recipe ({changes}); {_ELSEWHERE}")


def record(
    folder: str, recipe: Recipe, run: RunFile, data: TrainingData, excluded: list[Excluded]
) -> None:
    """Write what the run is made of."""
    write_bytes(paths.join(folder, MARKER), b"")
    write_text(paths.join(folder, RECIPE), recipe.to_toml())
    for name, side in (TRAIN, data.trained), (VALIDATION, data.validation):
        write_manifest(Path(paths.join(folder, name)), (sample for sample, _ in side))
    left_out = {"excluded": [entry._asdict() for entry in excluded]}
    write_json(paths.join(folder, RUN), msgspec.to_builtins(run) | left_out)


def write_arrays(folder: str, name: str, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    write_bytes(paths.join(folder, name), content.getvalue())


def read_arrays(folder: str, name: str) -> dict[str, np.ndarray]:
    path = paths.join(folder, name)
    try:
        with paths.open_binary(path) as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
