"""`train`: from a recipe and data to a run folder with a model file."""

import contextlib
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.augmentation.settings import Forge
from mfcn_jax.datasets.opening import open_dataset, open_photos
from mfcn_jax.datasets.samples import Dataset, Sample, refuse_exclusions, report_exclusions
from mfcn_jax.errors import InputError
from mfcn_jax.inference.localizer import SURFACE
from mfcn_jax.loader import stream as loader
from mfcn_jax.models.file import MODEL_FILE
from mfcn_jax.runtime.process import tune_process
from mfcn_jax.terminal import notice
from mfcn_jax.training import processes, run_folder, sources
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.start import starting_network
from mfcn_jax.training.step import State, Trainer
from mfcn_jax.training.stepping import run_steps
from mfcn_jax.training.validation import calibrate

BEST_FILE = "best.safetensors"
_CROPS_FOR_WEIGHTS = 512

Data = str | os.PathLike[str] | Dataset


def train(
    recipe: Recipe | str | os.PathLike[str],
    data: Data | Sequence[Data] = (),
    out: str | os.PathLike[str] = "run",
    *,
    photos: str | os.PathLike[str] | None = None,
    objects: str | os.PathLike[str] | None = None,
    validation: Data | None = None,
    strict: bool = False,
) -> Path:
    """Train into the folder `out`, or resume the run there. Returns the model file.

    Args:
        recipe: a `Recipe`, a built-in name or a TOML file.
        data: one or several datasets with masks.
        photos: a folder of untouched photos to forge from.
        objects: a folder of label maps that outline objects in those photos, to cut them out.
        validation: a dataset to validate on, in place of a share of the hosts.
        strict: whether a file that must be left out is an error.
    """
    tune_process()
    recipe, folder = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe), Path(out)
    datasets = [
        open_dataset(d) for d in ([data] if isinstance(data, str | os.PathLike | Dataset) else data)
    ]
    untouched = [] if photos is None else [open_photos(photos, objects)]
    held_out = None if validation is None else open_dataset(validation)
    if objects is not None and photos is None:
        raise InputError("--objects has no effect without --photos")
    _check(recipe, datasets, untouched)
    with contextlib.ExitStack() as stack:
        stack.enter_context(run_folder.claim(folder, recipe, bool(datasets), bool(untouched)))
        gathered = sources.gather(recipe, datasets, untouched, held_out)
        (refuse_exclusions if strict else report_exclusions)(gathered.excluded)
        run_folder.check_data(folder, gathered)
        checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS, recipe.keep_checkpoints)
        stack.callback(checkpoints.close)
        network = starting_network(recipe, resuming=checkpoints.latest is not None)
        gathered = sources.forge_validation(gathered, recipe, folder / run_folder.FORGED)
        run_folder.record(folder, recipe, gathered)
        trainer = Trainer(recipe, network)
        size = window_size(recipe.crop, recipe.perturb)
        stream = loader.examples(
            gathered.sources, size, recipe.sides, recipe.seed, recipe.forge.objects
        )
        state = _first_state(trainer, trainer.initial_state(network), checkpoints, stream)
        del network
        if int(state.step) < recipe.steps:
            count = sum(len(source.samples) for source in gathered.sources)
            notice(
                f"Training from step {int(state.step)} to {recipe.steps} on {count} images, with "
                f"{len(gathered.validation)} for validation; devices: {trainer.mesh.size}"
            )
            state = run_steps(trainer, state, stream, gathered.validation, checkpoints, folder)
        checkpoints.wait()
        if checkpoints.best not in (None, recipe.steps):
            _export(
                trainer,
                checkpoints.restore(checkpoints.best, state),
                gathered.validation,
                folder / BEST_FILE,
            )
        elif processes.is_leader():
            (folder / BEST_FILE).unlink(missing_ok=True)
        _export(trainer, state, gathered.validation, folder / MODEL_FILE)
        processes.wait_for_all("exported")
    return folder / MODEL_FILE


def _check(recipe: Recipe, datasets: list[Dataset], photos: list[Dataset]) -> None:
    if not (datasets or photos):
        raise InputError("there is nothing to train on: give --data, --photos or both")
    if recipe.forge != Forge() and not photos:  # No error: a run's own recipe lists every key.
        notice("Without --photos nothing is forged, and the recipe's forge settings do not apply")
    recipe.check_devices(jax.device_count())


def _first_state(trainer: Trainer, state: State, checkpoints: Checkpoints, stream: Any) -> State:
    if checkpoints.latest is not None:
        return checkpoints.restore(checkpoints.latest, state)
    if trainer.recipe.class_weights == "none":
        return state
    size = trainer.recipe.batch_size
    with contextlib.closing(loader.batches(stream, size)) as batches:
        first = itertools.islice(batches, math.ceil(_CROPS_FOR_WEIGHTS / size))
        return state._replace(class_weights=trainer.class_weights(first))


def _export(trainer: Trainer, state: State, validation: list[Sample], path: Path) -> None:
    model = calibrate(trainer.model(state), validation)
    if processes.is_leader():
        model.save(path, trainer.recipe.float16_file)
        if path.name == MODEL_FILE and model.verdict(SURFACE).false_alarms is None:
            notice("The verdict is not calibrated: that needs 5 validation images of each class")
