"""Scoring a localiser on a dataset."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample, refuse_exclusions
from mfcn_jax.datasets.seen import count_seen
from mfcn_jax.decoding.images import shrink
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.perturbations import Perturbation, perturbed
from mfcn_jax.evaluation.results import Counts, Evaluation
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.inference.localizer import Function, Localizer
from mfcn_jax.localizers.found import Found
from mfcn_jax.localizers.interface import Predictor, Source
from mfcn_jax.localizers.pipeline import check_each
from mfcn_jax.localizers.saved import SavedMaps, open_maps
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import track

if TYPE_CHECKING:
    from mfcn_jax.models.file import Model


def evaluate(
    data: str | os.PathLike[str] | Dataset,
    model: "str | os.PathLike[str] | Localizer | Model | Predictor | Function | None" = None,
    *,
    maps: str | os.PathLike[str] | None = None,
    encoder: str | type | None = None,
    method: str | None = None,
    perturb: Sequence[str] = (),
    strict: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Score a localiser, or a folder of saved `maps`, on a dataset.

    Args:
        model: a `Localizer`, or whatever `Localizer` or `Localizer.load` takes: a model file, a run
            folder, or any function from uint8 RGB (H, W, 3) to a map (H, W) of 0..1. By default,
            the shipped model.
        encoder: as for `Localizer.load`.
        method: for a network, "surface" or "edge-enhanced".
        perturb: such as `["jpeg=70"]`, applied to every image in this order.
        strict: whether a file that must be left out is an error.
        out: a folder for `evaluation.json`, `scores.csv` and `report.html`.
    """
    texts = perturb if isinstance(perturb, Iterable) and not isinstance(perturb, str) else [perturb]
    perturbations = [Perturbation.parse(text) for text in texts if text is not None]
    if maps is not None and (model is not None or encoder or method):
        raise InputError("saved maps are scored as they are: no model, encoder or method applies")
    if perturbations and (maps is not None or _is_saved(model)):
        raise InputError("saved maps are scored as they are: no perturbation applies")
    if out is not None:
        paths.checked(out)
    dataset = open_dataset(data)
    if strict:
        refuse_exclusions(dataset.excluded)
    if maps is not None:
        model = open_maps(maps, [sample.image for sample in dataset.samples])
    localizer = _localizer(model, encoder, method)
    if out is None:
        return _score(dataset, localizer, perturbations, strict)

    from mfcn_jax.report import evaluation_report

    identity = identity_of(localizer) | {
        "data": dataset.path,
        "perturbations": list(map(str, perturbations)),
    }
    with claim(out, "evaluate", identity, inputs=[dataset.path]) as folder:
        folder.reserve(evaluation_report.FILES)
        result = _score(dataset, localizer, perturbations, strict)
        illustrate = partial(_pictures, localizer, perturbations, evaluation_report.PICTURE_SIDE)
        evaluation_report.write(folder, dataset.name, result, illustrate)
    return result


def identity_of(localizer: Localizer) -> dict[str, object]:
    """What tells one localiser's job in an output folder from another's."""
    about = localizer.predictor.describe() | {"verdict_rule": dataclasses.asdict(localizer.verdict)}
    return about | ({"maps": paths.real(str(about["maps"]))} if "maps" in about else {})


def _is_saved(model: object) -> bool:
    return isinstance(getattr(model, "predictor", model), SavedMaps)


def _localizer(model: object, encoder: str | type | None, method: str | None) -> Localizer:
    if model is None or isinstance(model, str | os.PathLike):
        return Localizer.load(model, encoder=encoder, method=method)
    if encoder is not None:
        raise InputError("an encoder is needed only to open a model's file or folder")
    if not isinstance(model, Localizer):
        return Localizer(model, method)  # type: ignore[arg-type]
    return model if method in (None, model.method) else model.changed(str(method))


def _score(
    dataset: Dataset, localizer: Localizer, perturbations: list[Perturbation], strict: bool
) -> Evaluation:
    seen, known, frames = localizer.seen(), [], []

    def counted() -> Iterator[tuple[Sample, Counts | InputError]]:
        results = localizer.count(dataset.samples, perturbations, digests=seen is not None)
        for sample, result in track(results, "Scoring", len(dataset)):
            if isinstance(result, Counts):
                known.append((sample, result.digest or ""))
                frames.append(result.frames)
            yield sample, result

    result = Evaluation.collect(counted(), localizer.verdict)
    if not result.samples:
        raise InputError(f"no image could be scored: {': '.join(result.excluded[0][:2])}")
    if strict:
        refuse_exclusions(result.excluded)
    protocol = _protocol(dataset, result, localizer.verdict, perturbations)
    protocol |= localizer.predictor.describe()
    protocol |= {
        "trained_on": count_seen(seen, known),
        "several_frames": sum(n > 1 for n in frames),
    }
    excluded = dataset.excluded + result.excluded
    return dataclasses.replace(result, excluded=excluded, protocol=protocol, notes=dataset.notes)


def _protocol(
    dataset: Dataset, result: Evaluation, verdict: Verdict, perturbations: list[Perturbation]
) -> dict[str, object]:
    return {
        "data": dataset.path,
        "layout": dataset.layout,
        "mask_rules": sorted({sample.rule for sample in result.samples if sample.mask}),
        "threshold": "a pixel is spliced where round(255 p) >= 128",
        "best": "f1_best and mcc_best use the threshold that is best for each image",
        "polarity": "spliced is the positive class, and no map is inverted",
        "averaging": "pixel scores are means over the tampered images whose mask is not empty",
        "empty_masks": int((result.labels & (result.counts[:, 1].sum(1) == 0)).sum()),
        "exclusions": len(dataset.excluded) + len(result.excluded),
        "image_score": "the localiser's own, or else the mean of the map's highest 1%, calibrated",
        "image_threshold": verdict.threshold,
        "perturbations": [str(perturbation) for perturbation in perturbations],
        "versions": versions(),
    }


def _pictures(
    localizer: Localizer, perturbations: list[Perturbation], side: int, samples: Sequence[Sample]
) -> dict[str, tuple[bytes, str]]:
    """The maps of a few samples again, since scoring keeps only their counts."""
    from mfcn_jax.report.pictures import side_by_side

    def read(sample: Sample) -> tuple[Source, tuple[np.ndarray, str]]:
        photo = perturbed(original := sample.read_photo(), perturbations)
        return Source(lambda: photo, sample.image), (shrink(photo.pixels, side), original.sha256)

    def draw(sample: Sample, kept: tuple[np.ndarray, str], found: Found) -> tuple[bytes, str]:
        truth = sample.read_mask(found.layout.size)
        return side_by_side(kept[0], found.levels, side, truth), kept[1]

    predictor, rule = localizer.predictor, localizer.verdict
    drawn = check_each(predictor, rule, samples, read, draw, Sample.pixel_count)
    return {sample.image: own for sample, own in drawn if not isinstance(own, InputError)}
