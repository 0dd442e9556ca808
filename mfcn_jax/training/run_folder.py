"""The folder of a run: one run at a time, of one recipe, on one set of data."""

import contextlib
import dataclasses
import io
import json
import zipfile
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from mfcn_jax.datasets.manifests import encode_manifest
from mfcn_jax.datasets.splits import TRAIN, VALIDATION
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.models.encoders import same_encoder
from mfcn_jax.models.file import MODEL_FILE
from mfcn_jax.storage import folder as owner
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import MARKER, encode_json, encode_text
from mfcn_jax.training import processes
from mfcn_jax.training.checkpoints import steps_in
from mfcn_jax.training.metrics import METRICS
from mfcn_jax.training.probes import Probe
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.recipe_file import flatten
from mfcn_jax.training.sources import Prepared, TrainingData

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


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """A run's folder, which is held. Only the first process writes in it.

    Attributes:
        stored: the run to resume, or None for a new one.
    """

    root: str
    stored: RunFile | None
    _held: owner.Folder | None

    def write(self, name: str, content: bytes) -> None:
        if self._held:
            self._held.write(name, content)

    def remove(self, name: str) -> None:
        if self._held:
            self._held.remove(name)

    def write_arrays(self, name: str, arrays: Mapping[str, ArrayLike]) -> None:
        if self._held:
            np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
            self.write(name, content.getvalue())

    def record(self, recipe: Recipe, run: RunFile, prepared: Prepared, data: TrainingData) -> None:
        """Write what the run is made of."""
        self.write(MARKER, b"")
        self.write(RECIPE, encode_text(recipe.to_toml()))
        for name, side in (TRAIN, data.trained), (VALIDATION, data.validation):
            self.write(name, encode_manifest(self.root, (sample for sample, _ in side)))
        doubts = {"excluded": [e._asdict() for e in prepared.excluded], "notes": prepared.notes}
        self.write(RUN, encode_json(msgspec.to_builtins(run) | doubts))


@contextlib.contextmanager
def claim(folder: str, recipe: Recipe, labelled: bool, forging: bool) -> Iterator[RunFolder]:
    """Hold `folder` for this recipe, or say why that would lose something.

    A run that failed before its first checkpoint has nothing to lose, and starts again.
    `labelled` and `forging` say whether the run has datasets with masks, and photos.
    """
    leading = processes.is_leader()
    with owner.claim(folder, "train", alone=True) if leading else contextlib.nullcontext() as held:
        stored = read_run_file(folder) if paths.exists(paths.join(folder, RUN)) else None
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
        if held:
            held.own(*_OWN, MARKER)
            if not saved:
                held.remove(FORGED)  # It may have been forged from other photos.
        yield RunFolder(folder, stored if saved else None, held)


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


def read_arrays(folder: str, name: str) -> dict[str, np.ndarray]:
    path = paths.join(folder, name)
    try:
        with paths.open_binary(path) as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
