"""From the paths that the user gave to what is trained on and what is validated on."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from mfcn_jax.datasets.opening import MANIFEST, open_dataset
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.datasets.splits import held_out_hosts, host_of
from mfcn_jax.errors import InputError
from mfcn_jax.loader.forged import write_forged
from mfcn_jax.loader.records import prepare
from mfcn_jax.loader.stream import Source
from mfcn_jax.training import processes
from mfcn_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """`identity` holds digests that tell these data from others. `spare` are held-out photos."""

    sources: list[Source]
    validation: list[Sample]
    spare: list[Sample]
    excluded: list[Excluded]
    identity: dict[str, list[str]]


def gather(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    photos: Sequence[Dataset],
    validation: Dataset | None,
) -> TrainingData:
    """Prepare the datasets and split them. A host's images all fall on one side."""
    if recipe.weights and len(recipe.weights) != len(datasets) + len(photos):
        raise InputError(
            f"weights needs one number for each of {len(datasets) + len(photos)} sources"
        )
    labelled, untouched, given = (
        [prepare(d) for d in group if d] for group in (datasets, photos, [validation])
    )
    sources, held_out = [], [s for r in given for s in r.dataset.samples]
    spare: list[Sample] = []
    share = 0 if given else recipe.validation_share
    held = held_out_hosts([s for records in labelled for s in records.dataset.samples], share)
    held |= {sample.group for sample in held_out if sample.group}
    # Photos are held out only where nothing real is there to validate on.
    held |= held_out_hosts([s for r in untouched for s in r.dataset.samples], 0 if held else share)
    taken = {os.path.realpath(sample.image) for sample in held_out}
    for index, records in enumerate(labelled + untouched):
        forged, kept = index >= len(labelled), []
        for sample in records.dataset.samples:
            if host_of(sample) in held or (taken and os.path.realpath(sample.image) in taken):
                (spare if forged or given else held_out).append(sample)
            elif forged or sample.tampered or recipe.use_authentic:
                kept.append(sample)
        if not kept:
            raise InputError(f"{records.dataset.path} has no image left to train on")
        weight = recipe.weights[index] if recipe.weights else len(kept)
        sources.append(Source(records, kept, weight, forged))
    if not any(source.forged or any(s.tampered for s in source.samples) for source in sources):
        raise InputError("there is no tampered image to train on")
    groups = {"data": labelled, "photos": untouched, "validation": given}
    identity = {name: [records.digest for records in group] for name, group in groups.items()}
    excluded = [entry for group in groups.values() for r in group for entry in r.dataset.excluded]
    return TrainingData(sources, held_out, spare, excluded, identity)


def forge_validation(data: TrainingData, recipe: Recipe, folder: Path) -> TrainingData:
    """Where only photos were held out, forge the validation set from them, once."""
    if data.validation or not data.spare:
        return data
    if processes.is_leader() and not (folder / MANIFEST).exists():
        shutil.rmtree(folder, ignore_errors=True)  # An interrupted attempt.
        photos, count = Dataset(str(folder), "photos", data.spare), min(400, 8 * len(data.spare))
        forging = dataclasses.replace(recipe.forge, untouched=0.5)
        write_forged(photos, folder, count, 256, 0, recipe.perturb, forging)
    processes.wait_for_all("forged")
    return dataclasses.replace(data, validation=open_dataset(folder).samples)
