"""Setting a run up: checking what was asked against its folder, and starting or resuming it."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax
import optax

from mfcn_jax.augmentation.settings import Forge
from mfcn_jax.datasets.samples import Dataset, refuse_exclusions, report_exclusions
from mfcn_jax.datasets.seen import Seen, merged, seen_in, unknown_past
from mfcn_jax.errors import InputError
from mfcn_jax.models.encoders import EncoderSpec
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice
from mfcn_jax.training import probes, processes, run_folder, sources
from mfcn_jax.training.checkpoint_model import network_to_fill
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.loss import Loss
from mfcn_jax.training.recipe import LOSS_KEYS, OPTIMIZER_KEYS, Recipe
from mfcn_jax.training.run_folder import RunFile, RunFolder
from mfcn_jax.training.start import starting_network, starts_from_a_model
from mfcn_jax.training.state import State, flat
from mfcn_jax.training.step import Trainer
from mfcn_jax.training.validation import Validation


@dataclasses.dataclass(frozen=True)
class Job:
    """What `train` was asked to do."""

    recipe: Recipe
    encoder: EncoderSpec
    loss: Loss | None
    optimizer: optax.GradientTransformation | None
    datasets: list[Dataset]
    photos: list[Dataset]
    validation: list[Dataset]
    strict: bool

    def check(self) -> None:
        """Refuse what cannot work, and name the recipe's settings that will not apply."""
        recipe, count = self.recipe, len(self.datasets) + len(self.photos)
        if not count:
            raise InputError("there is nothing to train on: give --data, --photos or both")
        if recipe.weights and len(recipe.weights) != count:
            raise InputError(f"weights needs one number for each of {count} sources")
        if twice := [d.path for i, d in enumerate(self.datasets) if d in self.datasets[:i]]:
            raise InputError(f"{twice[0]} is given twice; the recipe's weights set each share")
        recipe.check_devices(jax.device_count())
        # These are no errors, because a run's own recipe lists every key.
        if recipe.forge != Forge() and not self.photos:
            notice(
                "Without --photos nothing is forged, and the recipe's forge settings do not apply"
            )
        if self.validation and recipe.validation_share:
            notice("The validation set is given, so the recipe's validation_share does not apply")
        if not (self.validation or recipe.validation_share):
            notice("With validation_share = 0 nothing is validated, and no threshold is fitted")
        for name, keys in ("loss", LOSS_KEYS), ("optimizer", OPTIMIZER_KEYS):
            if getattr(self, name) is not None:
                notice(f"Your own {name} is used in place of the recipe's {', '.join(keys)}")


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that is ready for its next step. `seen` includes what its starting model had seen."""

    folder: RunFolder
    trainer: Trainer
    state: State
    data: sources.TrainingData
    grain_order: bool
    validation: Validation
    checkpoints: Checkpoints
    seen: Seen


@contextlib.contextmanager
def set_up(job: Job, folder: str) -> Iterator[Run]:
    """Hold `folder`, and give the run from its last checkpoint or from its start."""
    job.check()
    with (
        run_folder.claim(folder, job.recipe, bool(job.datasets), bool(job.photos)) as held,
        contextlib.ExitStack() as stack,
    ):
        yield _open(job, held, stack)


def _open(job: Job, held: RunFolder, stack: contextlib.ExitStack) -> Run:
    recipe, folder, stored = job.recipe, held.root, held.stored
    loss, optimizer = probes.probe_loss(job.loss, recipe), probes.probe_optimizer(job.optimizer)
    if stored:
        probes.check_same("loss", folder, stored.loss, loss)
        probes.check_same("optimizer", folder, stored.optimizer, optimizer)
        network, past = network_to_fill(folder, recipe, job.encoder), _seen_so_far(folder, recipe)
    else:
        network, past = starting_network(recipe, job.encoder)
    trainer = Trainer(recipe, network, loss=job.loss, optimizer=job.optimizer)

    prepared = sources.Prepared.of(job.datasets, job.photos, job.validation)
    (refuse_exclusions if job.strict else report_exclusions)(prepared.excluded)
    if stored and stored.data != prepared.identity:
        raise InputError(f"{folder} is a run on other data; choose another output folder")
    if stored is None or (held_out := stored.held_out) is None:
        held_out = prepared.held_out(recipe.validation_share, past, by_name=stored is not None)
    data = sources.divide(recipe, prepared, held_out, past)

    processes.wait_for_all("checked")
    checkpoints = Checkpoints(paths.join(folder, run_folder.CHECKPOINTS), recipe.keep_checkpoints)
    stack.callback(checkpoints.close)
    if stored:
        state = State(**checkpoints.restore_latest(trainer.shapes.as_saved()) or {})
    else:
        state = trainer.initial_state(network)
    data = sources.forge_validation(data, recipe, paths.join(folder, run_folder.FORGED))
    seen = merged(seen_in(data.trained, data.validation + data.spare), past or {})
    grain_order = bool(stored and stored.grain_order)
    if trainer.frozen and not stored:
        held.write_arrays(run_folder.FROZEN, flat(trainer.frozen))
    held.write_arrays(run_folder.SEEN, seen)
    file = RunFile(run_folder.FORMAT, prepared.identity, grain_order, loss, optimizer, held_out)
    held.record(recipe, file, prepared, data)
    validation = Validation([sample for sample, _ in data.validation], job.strict)
    step = int(state.step)
    if (
        stored
        and step % recipe.validate_every == 0
        and checkpoints.score(step) is None
        and validation.samples
    ):
        # The run ended between this step's checkpoint and its validation.
        checkpoints.rate(step, validation.row(trainer.model(state), step)["validation/f1_best"])
    return Run(held, trainer, state, data, grain_order, validation, checkpoints, seen)


def _seen_so_far(folder: str, recipe: Recipe) -> Seen | None:
    try:
        return run_folder.read_arrays(folder, run_folder.SEEN)
    except InputError:  # All of it can be counted again, but for what a starting model had seen.
        return unknown_past() if starts_from_a_model(recipe) else None
