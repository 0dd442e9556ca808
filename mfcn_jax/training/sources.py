"""From the datasets that the user gave to what is trained on and what is validated on."""

import dataclasses
import itertools
from collections.abc import Sequence

from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.opening import MANIFEST, open_dataset
from mfcn_jax.datasets.samples import Dataset, Excluded
from mfcn_jax.datasets.seen import Known, Seen, trained_on
from mfcn_jax.errors import InputError
from mfcn_jax.loader.forged import write_forged
from mfcn_jax.loader.records import Records, prepare
from mfcn_jax.loader.stream import Source
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice
from mfcn_jax.training import processes, split
from mfcn_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A run's datasets with masks, its untouched photos, and the validation set, if it is given."""

    data: list[Records]
    photos: list[Records]
    validation: list[Records]

    @classmethod
    def of(cls, *groups: Sequence[Dataset]) -> "Prepared":
        return cls(*([prepare(dataset) for dataset in group] for group in groups))

    @property
    def identity(self) -> dict[str, list[str]]:
        """Digests that tell these data from others."""
        return {name: [records.digest for records in group] for name, group in vars(self).items()}

    @property
    def excluded(self) -> list[Excluded]:
        return [entry for dataset in self._datasets for entry in dataset.excluded]

    @property
    def notes(self) -> list[str]:
        return [note for dataset in self._datasets for note in dataset.notes]

    @property
    def _datasets(self) -> list[Dataset]:
        return [records.dataset for records in self.data + self.photos + self.validation]

    def held_out(self, share: float, past: Seen | None, by_name: bool = False) -> list[int]:
        """The numbers of the images to keep out of training, counting through data and photos."""
        known, given = _known(self.data + self.photos), _known(self.validation)
        arguments = known, len(_known(self.data)), given, share
        held = split.by_name(*arguments) if by_name else split.by_content(*arguments, past)
        return [number for number, is_held in enumerate(held) if is_held]


def _known(group: list[Records]) -> list[Known]:
    return [known for records in group for known in records.known]


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """The two sides of the split. `spare` are photos that were held out."""

    sources: list[Source]
    trained: list[Known]
    validation: list[Known]
    spare: list[Known]


def divide(
    recipe: Recipe, prepared: Prepared, held_out: list[int], past: Seen | None
) -> TrainingData:
    """Put each image on its side. No picture that is, or was, trained on is validated on."""
    sources, trained, validation = [], [], _known(prepared.validation)
    spare: list[Known] = []
    numbers, held = itertools.count(), set(held_out)
    for index, records in enumerate(prepared.data + prepared.photos):
        forged, kept = index >= len(prepared.data), []
        for known, number in zip(records.known, numbers, strict=False):
            if number in held:
                (spare if forged or prepared.validation else validation).append(known)
            elif forged or known[0].tampered or recipe.use_authentic:
                kept.append(known)
        if not kept:
            beside = " that is not also in the validation set" if prepared.validation else ""
            raise InputError(f"{records.dataset.path} has no image to train on{beside}")
        weight = recipe.weights[index] if recipe.weights else len(kept)
        sources.append(Source(records, [sample for sample, _ in kept], weight, forged))
        trained += kept
    if not any(source.forged or any(s.tampered for s in source.samples) for source in sources):
        raise InputError("there is no tampered image to train on")
    if prepared.validation and spare:
        notice(
            f"Not trained on: {len(spare)} images that are in the validation set or share its hosts"
        )
    digests, used = [digest for _, digest in validation], {digest for _, digest in trained}
    before = trained_on(past, digests) if past else [False] * len(digests)
    fresh = [k for k, seen in zip(validation, before, strict=True) if not (seen or k[1] in used)]
    if len(fresh) < len(validation):
        notice(
            f"Not validated on: {len(validation) - len(fresh)} images that are or were trained on"
        )
    return TrainingData(sources, trained, fresh, [] if prepared.validation else spare)


def forge_validation(data: TrainingData, recipe: Recipe, folder: str) -> TrainingData:
    """Where only photos were held out, forge the validation set from them, once."""
    if data.validation or not data.spare:
        return data
    if processes.is_leader() and not paths.exists(paths.join(folder, MANIFEST)):
        photos = Dataset(folder, "photos", [sample for sample, _ in data.spare])
        forging = dataclasses.replace(recipe.forge, untouched=0.5)
        write_forged(photos, folder, min(400, 8 * len(photos)), 256, 0, recipe.perturb, forging)
    processes.wait_for_all("forged")
    forged = [(sample, pixel_digest(sample.read()[0])) for sample in open_dataset(folder).samples]
    return dataclasses.replace(data, validation=forged)
