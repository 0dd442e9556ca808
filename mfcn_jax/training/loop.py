"""`train`: from a recipe and data to a run folder with a model file."""

import contextlib
import itertools
import math
import os
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mfcn_jax.data import loader
from mfcn_jax.errors import InputError
from mfcn_jax.files.datasets import open_dataset, open_photos
from mfcn_jax.files.samples import Dataset, Sample, refuse_exclusions, report_exclusions
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.models.file import MODEL_FILE, Model
from mfcn_jax.ops.perturbations import window_size
from mfcn_jax.ops.runtime import release_freed_memory, tune_process
from mfcn_jax.ops.settings import Forge
from mfcn_jax.terminal import notice, progress_bar
from mfcn_jax.training import hosts, run_folder, sources
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.metrics import Metrics
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.start import starting_network
from mfcn_jax.training.step import State, Trainer
from mfcn_jax.training.validation import calibrate, validate

BEST_FILE = "best.safetensors"
_CROPS_FOR_WEIGHTS = 512

Data = str | os.PathLike[str] | Dataset


class Stopped(Exception):
    """A signal stopped the run, after a checkpoint. The same call resumes it."""

    def __init__(self, step: int, number: int) -> None:
        super().__init__(f"stopped after a checkpoint at step {step}; run again to resume")
        self.exit_status = 128 + number


def train(
    recipe: Recipe | str | os.PathLike[str],
    data: Data | Sequence[Data] = (),
    out: str | os.PathLike[str] = "run",
    *,
    photos: str | os.PathLike[str] | None = None,
    validation: Data | None = None,
    strict: bool = False,
) -> Path:
    """Train into the folder `out`, or resume the run there. Returns the model file.

    Args:
        recipe: a `Recipe`, a built-in name or a TOML file.
        data: one or several datasets with masks.
        photos: a folder of untouched photos to forge from.
        validation: a dataset to validate on, in place of a share of the hosts.
        strict: whether a file that must be left out is an error.
    """
    tune_process()
    recipe, folder = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe), Path(out)
    datasets = [
        open_dataset(d) for d in ([data] if isinstance(data, str | os.PathLike | Dataset) else data)
    ]
    untouched = [] if photos is None else [open_photos(photos)]
    held_out = None if validation is None else open_dataset(validation)
    _check(recipe, datasets, untouched)
    with run_folder.claim(folder, recipe), contextlib.ExitStack() as stack:
        gathered = sources.gather(recipe, datasets, untouched, held_out)
        (refuse_exclusions if strict else report_exclusions)(gathered.excluded)
        run_folder.check_data(folder, gathered)
        checkpoints = Checkpoints(folder / "checkpoints", recipe.keep_checkpoints)
        stack.callback(checkpoints.close)
        network = starting_network(recipe, resuming=checkpoints.latest is not None)
        gathered = sources.forge_validation(gathered, recipe, folder / "validation")
        run_folder.record(folder, recipe, gathered)
        trainer = Trainer(recipe, network)
        size = window_size(recipe.crop, recipe.perturb)
        stream = loader.examples(gathered.sources, size, recipe.sides, recipe.seed)
        state = _first_state(trainer, trainer.initial_state(network), checkpoints, stream)
        del network
        if int(state.step) < recipe.steps:
            count = sum(len(source.samples) for source in gathered.sources)
            notice(
                f"Training from step {int(state.step)} to {recipe.steps} on {count} images, with "
                f"{len(gathered.validation)} for validation; devices: {trainer.mesh.size}"
            )
            state = _run(trainer, state, stream, gathered.validation, checkpoints, folder)
        checkpoints.wait()
        if checkpoints.best not in (None, recipe.steps):
            _export(
                trainer,
                checkpoints.restore(checkpoints.best, state),
                gathered.validation,
                folder / BEST_FILE,
            )
        elif hosts.is_leader():
            (folder / BEST_FILE).unlink(missing_ok=True)
        _export(trainer, state, gathered.validation, folder / MODEL_FILE)
        hosts.wait_for_all("exported")
    return folder / MODEL_FILE


def _check(recipe: Recipe, datasets: list[Dataset], photos: list[Dataset]) -> None:
    if not (datasets or photos):
        raise InputError("there is nothing to train on: give --data, --photos or both")
    if recipe.forge != Forge() and not photos:
        raise InputError("the forge settings have no effect without --photos")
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


class _Window:
    """The steps since the last row of metrics."""

    def __init__(self) -> None:
        self.began, self.waited = time.perf_counter(), 0.0
        self.steps: list[dict[str, Any]] = []

    def timed(self, batches: Iterator[Any]) -> Any:
        began = time.perf_counter()
        batch = next(batches)
        self.waited += time.perf_counter() - began
        return batch

    def row(self, step: int, batch_size: int) -> dict[str, Any]:
        steps = jax.device_get(self.steps)
        elapsed = time.perf_counter() - self.began
        for number, metrics in enumerate(steps, step - len(steps) + 1):
            if not np.isfinite(metrics["loss"]):
                raise _diverged(f"the loss became {metrics['loss']} at step {number}")
        means = {k: float(np.mean([s[k] for s in steps])) for k in ("loss", "predicted_share")}
        speed = len(steps) * batch_size / elapsed
        return means | {"images_per_second": speed, "data_wait": self.waited / elapsed}


def _diverged(what: str) -> InputError:
    return InputError(f"{what}; earlier checkpoints are kept. Try a lower learning_rate")


def _run(
    trainer: Trainer,
    state: State,
    stream: Any,
    validation: list[Sample],
    checkpoints: Checkpoints,
    folder: Path,
) -> State:
    recipe, start = trainer.recipe, int(state.step)
    with contextlib.ExitStack() as stack:
        signals, bar = (
            stack.enter_context(hosts.stop_signals()),
            stack.enter_context(progress_bar()),
        )
        batches = stack.enter_context(
            contextlib.closing(loader.batches(stream, recipe.batch_size, start))
        )
        log = (
            stack.enter_context(contextlib.closing(Metrics(folder, start)))
            if hosts.is_leader()
            else None
        )
        task = bar.add_task("Compiling", total=recipe.steps, completed=start)
        window = _Window()
        previous: dict[str, Any] = {"stop": False}
        for step in range(start + 1, recipe.steps + 1):
            state, metrics = trainer.step(state, window.timed(batches), bool(signals))
            window.steps.append(metrics)
            # Reading the step before keeps the devices busy, and every host reads the same one.
            stopping, previous = bool(previous["stop"]), metrics
            bar.advance(task)
            last = step == recipe.steps
            validating = bool(validation) and (last or step % recipe.validate_every == 0)
            saving = stopping or last or validating or step % recipe.checkpoint_every == 0
            if not (saving or step % recipe.log_every == 0):
                continue
            row = window.row(step, recipe.batch_size)
            if saving and not all(
                np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(state))
            ):
                raise _diverged(f"the weights became NaN or infinite at step {step}")
            if validating:
                row |= _validation_row(trainer, state, validation)
            if log:
                log.write(step, row)
            if saving:
                checkpoints.save(step, state, row.get("validation/f1_best"))
                release_freed_memory()
            if stopping and not last:
                checkpoints.wait()
                raise Stopped(step, signals[0] if signals else signal.SIGTERM)
            bar.update(task, description=f"Loss {row['loss']:.4f}")
            window = _Window()
    return state


def _validation_row(trainer: Trainer, state: State, samples: list[Sample]) -> dict[str, Any]:
    result = validate(Localizer(Model(trainer.network(state), trainer.recipe.sides)), samples)
    row = {f"validation/{name}": value for name, value in result.pixel.items()}
    row |= {"validation/floor_f1": result.floor["f1"], "validation/image_auc": result.image["auc"]}
    if result.pixel["f1"] is not None and hosts.is_leader():
        pixel, floor = result.pixel, result.floor["f1"]
        notice(
            f"Step {int(state.step)}: validation f1 {pixel['f1']:.3f}, "
            f"f1_best {pixel['f1_best']:.3f}, floor {floor:.3f}"
        )
    return row


def _export(trainer: Trainer, state: State, validation: list[Sample], path: Path) -> None:
    model = calibrate(Model(trainer.network(state), trainer.recipe.sides), validation)
    if hosts.is_leader():
        model.save(path, trainer.recipe.float16_file)
