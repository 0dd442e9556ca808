"""The folder of a run: one run at a time, of one recipe, on one set of data."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.splits import TRAIN, VALIDATION
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.storage.output import MARKER, write_json, write_text
from mfcn_jax.training import processes
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.recipe_file import flatten
from mfcn_jax.training.sources import TrainingData

FORMAT = 1
RECIPE, RUN = "recipe.toml", "run.json"
CHECKPOINTS, FORGED = "checkpoints", "validation"
_LOCK = ".lock"
# These leave every update as it is.
_FREE_KEYS = {
    "steps",
    "log_every",
    "checkpoint_every",
    "keep_checkpoints",
    "mirror",
    "float16_file",
}


@contextlib.contextmanager
def claim(folder: Path, recipe: Recipe, labelled: bool, forging: bool) -> Iterator[None]:
    """Hold `folder` for this recipe, or say why that would overwrite something.

    `labelled` and `forging` say whether the run has datasets with masks, and photos.
    """
    with contextlib.ExitStack() as stack:
        if processes.is_leader():
            ours = any((folder / name).exists() for name in (RUN, _LOCK))
            if folder.exists() and not ours and any(folder.iterdir()):
                raise InputError(f"{folder} holds files but no run; choose another output folder")
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / _LOCK, timeout=0))
            except Timeout:
                raise InputError(f"another run is using {folder}") from None
        if (folder / RUN).exists():
            _stored_data(folder)  # Refuses another program's file of that name.
        if _has_results(folder):
            _check_recipe(folder, recipe, labelled, forging)
        elif processes.is_leader() and (folder / FORGED / "masks" / MARKER).exists():
            shutil.rmtree(folder / FORGED)  # It may have been forged from other photos.
        yield


def _has_results(folder: Path) -> bool:
    """A run that failed before its first checkpoint has none, and may start again changed."""
    saved = (path for path in folder.glob(f"{CHECKPOINTS}/*") if path.name.isdigit())
    return (folder / RUN).exists() and (any(saved) or any(folder.glob("*.safetensors")))


def _check_recipe(folder: Path, recipe: Recipe, labelled: bool, forging: bool) -> None:
    stored = Recipe.load(folder / RECIPE)
    if recipe.steps < stored.steps:
        raise InputError(f"{folder} is a run of {stored.steps} steps, which can only be raised")
    old, new = flatten(stored), flatten(recipe)
    free = _FREE_KEYS.union(recipe.idle_keys(), () if labelled else ["sides"])
    free |= {key for key in old if key.startswith("forge.") and not forging}
    changed = [key for key in old if old[key] != new[key] and key not in free]
    if changed:
        changes = ", ".join(f"{key} was {old[key]!r} and is now {new[key]!r}" for key in changed)
        raise InputError(f"{folder} has another recipe ({changes}); choose another output folder")


def _stored_data(folder: Path) -> object:
    try:
        run = json.loads((folder / RUN).read_bytes())
        check_format(folder / RUN, run["format"], FORMAT)
        return run["data"]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{folder / RUN} is damaged: {error}") from error


def check_data(folder: Path, data: TrainingData) -> None:
    """Refuse a folder whose run was on other data."""
    if _has_results(folder) and _stored_data(folder) != data.identity:
        raise InputError(f"{folder} is a run on other data; choose another output folder")
    processes.wait_for_all("checked")


def record(folder: Path, recipe: Recipe, data: TrainingData) -> None:
    """Write what the run is made of."""
    if processes.is_leader():
        (folder / MARKER).touch()
        write_text(folder / RECIPE, recipe.to_toml())
        write_manifest(folder / TRAIN, (s for source in data.sources for s in source.samples))
        write_manifest(folder / VALIDATION, data.validation)
        excluded = [entry._asdict() for entry in data.excluded]
        write_json(folder / RUN, {"format": FORMAT, "data": data.identity, "excluded": excluded})
