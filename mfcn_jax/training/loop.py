"""`train`: from a recipe and data to a run folder with a model file."""

import dataclasses
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import optax
from etils import epath

from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.datasets.opening import open_dataset, open_photos
from mfcn_jax.datasets.samples import Dataset
from mfcn_jax.errors import InputError
from mfcn_jax.inference.enhancement import SURFACE
from mfcn_jax.loader.stream import examples
from mfcn_jax.models.encoders import EncoderSpec
from mfcn_jax.models.file import MODEL_FILE
from mfcn_jax.runtime.settings import standard_jax
from mfcn_jax.storage import paths
from mfcn_jax.storage.paths import PathLike
from mfcn_jax.terminal import notice
from mfcn_jax.training import processes, run_folder
from mfcn_jax.training.checkpoints import check_location
from mfcn_jax.training.feeding import feed
from mfcn_jax.training.loss import Loss
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.run import Job, Run, set_up
from mfcn_jax.training.start import choose_encoder
from mfcn_jax.training.state import State
from mfcn_jax.training.stepping import OnMetrics, run_steps

_CROPS_FOR_WEIGHTS = 512

Data = PathLike | Dataset


def train(
    recipe: Recipe | PathLike,
    data: Data | Sequence[Data] = (),
    out: PathLike = "run",
    *,
    photos: PathLike | None = None,
    objects: PathLike | None = None,
    validation: Data | None = None,
    strict: bool = False,
    encoder: EncoderSpec | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    on_metrics: OnMetrics | None = None,
    workers: int | None = None,
    store_gb: float | None = None,
) -> Path | epath.Path:
    """Train into the folder or URL `out`, or resume the run there. Returns the model file.

    Args:
        recipe: a `Recipe`, a built-in name or a TOML file.
        data: one or several datasets with masks.
        photos: a folder of untouched photos to forge from.
        objects: a folder of label maps that outline objects in those photos, to cut them out.
        validation: a dataset to validate on, in place of a share of the hosts.
        strict: whether a file that must be left out is an error.
        encoder: a Flax NNX class, or its name as `package.module:Class`, in place of the recipe's.
        loss: a function of logits, targets and valid pixels, in place of the recipe's.
        optimizer: any Optax transformation, in place of the recipe's.
        on_metrics: is called with each row of `metrics.jsonl`, on the first process.
        workers: how many processes read batches. By default, as many as the devices can use.
        store_gb: the most disk space for the decoded images of one dataset; 0 for none.
    """
    folder = check_location(out)
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    recipe, encoder = choose_encoder(recipe, encoder)
    if objects is not None and photos is None:
        raise InputError("--objects has no effect without --photos")
    if objects is not None and not recipe.forge.objects:
        raise InputError("--objects has no effect with forge.objects = 0")
    if min(workers or 0, store_gb or 0) < 0:
        raise InputError("workers and store_gb cannot be negative")
    if not (on_metrics is None or callable(on_metrics)):
        raise InputError(f"on_metrics is a function that takes a dict, not {on_metrics!r}")
    listed = [data] if isinstance(data, str | os.PathLike | Dataset) else data
    job = Job(
        recipe,
        encoder,
        loss,
        optimizer,
        datasets=[open_dataset(dataset) for dataset in listed],
        photos=[] if photos is None else [open_photos(photos, objects)],
        validation=[] if validation is None else [open_dataset(validation)],
        strict=strict,
    )
    with standard_jax(), processes.compiling_together(), set_up(job, folder) as run:
        state = run.state
        if int(state.step) < recipe.steps:
            state = _train(run, on_metrics, workers, store_gb)
        _export_best_and_last(run, state)
    return (epath.Path if paths.is_url(folder) else Path)(paths.join(folder, MODEL_FILE))


def _train(
    run: Run, on_metrics: OnMetrics | None, workers: int | None, store_gb: float | None
) -> State:
    trainer, recipe, state, start = run.trainer, run.trainer.recipe, run.state, int(run.state.step)
    stream = examples(
        run.data.sources,
        window_size(recipe.crop, recipe.perturb),
        recipe.sides,
        recipe.seed,
        recipe.forge.objects,
        store_bytes=None if store_gb is None else store_gb * 1e9,
        grain_order=run.grain_order,
    )
    if start == 0 and recipe.class_weights != "none" and trainer.loss is None:
        with feed(trainer, stream, 0, workers) as batches:
            first = itertools.islice(batches, math.ceil(_CROPS_FOR_WEIGHTS / recipe.batch_size))
            state = state._replace(class_weights=trainer.class_weights(first))
    notice(
        f"Training from step {start} to {recipe.steps} on {len(run.data.trained)} images, with "
        f"{len(run.data.validation)} for validation; devices: {trainer.mesh.size}"
    )
    with feed(trainer, stream, start, workers) as batches:
        return run_steps(
            trainer, state, batches, run.validation, run.checkpoints, run.folder.root, on_metrics
        )


def _export_best_and_last(run: Run, last: State) -> None:
    def export(state: State, name: str) -> None:
        model = run.validation.calibrate(run.trainer.model(state))
        if processes.is_leader():
            model = dataclasses.replace(model, seen=run.seen)
            run.folder.write(name, model.to_bytes(run.trainer.recipe.float16_file))
            if name == MODEL_FILE and model.verdict(SURFACE).false_alarms is None:
                notice(
                    "The verdict is not calibrated: that needs 5 validation images of each class"
                )

    export(last, MODEL_FILE)
    if best := run.checkpoints.restore_best(run.trainer.shapes.as_saved()):
        export(State(**best), run_folder.BEST_FILE)
    else:
        run.folder.remove(run_folder.BEST_FILE)
    processes.wait_for_all("exported")
