"""Scoring a model, or saved maps, on a dataset."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mfcn_jax.datasets.manifests import read_manifest
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample, refuse_exclusions
from mfcn_jax.datasets.splits import TRAIN, VALIDATION, host_of
from mfcn_jax.decoding.masks import to_levels
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.counting import Predictor, SavedMaps, count_predictions, read_perturbed
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import track

if TYPE_CHECKING:
    from mfcn_jax.inference.localizer import Localizer

    ModelLike = str | os.PathLike[str] | Localizer | Callable[[np.ndarray], np.ndarray] | None


def evaluate(
    data: str | os.PathLike[str] | Dataset,
    model: "ModelLike" = None,
    *,
    maps: str | os.PathLike[str] | None = None,
    method: str | None = None,
    perturb: Sequence[str] = (),
    strict: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Score a model, or a folder of saved `maps`, on a dataset.

    Args:
        model: a model file, a run folder, a `Localizer`, or any function from uint8 RGB
            (H, W, 3) to a map (H, W) of 0..1. By default, the shipped model.
        method: "surface" or "edge-enhanced".
        perturb: such as `["jpeg=70"]`, applied to every image in this order.
        strict: whether a file that must be left out is an error.
        out: a folder for `evaluation.json`, `scores.csv` and `report.html`.
    """
    texts = [perturb] if isinstance(perturb, str) else perturb
    perturbations = [Perturbation.parse(text) for text in texts]
    if maps is not None and (model is not None or method or perturbations):
        raise InputError(
            "saved maps are scored as they are: no model, method or perturbation applies"
        )
    dataset = open_dataset(data)
    if strict:
        refuse_exclusions(dataset.excluded)
    if out is not None:
        from mfcn_jax.report import evaluation_report

        evaluation_report.claim(Path(out))
    if maps is None:
        predict, verdict, about = _predictor(model, method, dataset)
        counted = count_predictions(dataset.samples, predict, perturbations)
    else:
        saved = SavedMaps.find(os.fspath(maps), dataset.samples)
        counted, verdict, about = (
            saved.count(dataset.samples),
            saved.verdict,
            {"maps": os.fspath(maps)},
        )
    result = Evaluation.collect(track(counted, "Scoring", len(dataset)))
    if not result.samples:
        raise InputError(f"no image could be scored: {': '.join(result.excluded[0][:2])}")
    if strict:
        refuse_exclusions(result.excluded)
    protocol = _protocol(dataset, result, verdict, perturbations) | about
    excluded = dataset.excluded + result.excluded
    result = dataclasses.replace(result, excluded=excluded, verdict=verdict, protocol=protocol)
    if out is not None:

        def shown(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            image, mask = read_perturbed(sample, perturbations)
            return (
                image,
                mask,
                to_levels(next(predict([image]))) if maps is None else saved.read(sample),
            )

        evaluation_report.write(Path(out), dataset.name, result, shown)
    return result


def _protocol(
    dataset: Dataset, result: Evaluation, verdict: Verdict, perturbations: list[Perturbation]
) -> dict[str, Any]:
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
        "image_score": "the mean of the map's highest hundredth, calibrated",
        "image_threshold": verdict.threshold,
        "perturbations": [str(perturbation) for perturbation in perturbations],
        "versions": versions(),
    }


def _predictor(
    model: "ModelLike", method: str | None, dataset: Dataset
) -> tuple[Predictor, Verdict, dict[str, Any]]:
    from mfcn_jax.inference.localizer import Localizer

    if callable(model) and not isinstance(model, Localizer):
        if method:
            raise InputError("a method applies to MFCN models, not to a plain function")
        return (
            partial(_apply, model),
            Verdict(),
            {"model": getattr(model, "__name__", "a function")},
        )
    localizer = model if isinstance(model, Localizer) else Localizer.load(model)
    localizer = localizer.changed(method or localizer.method)
    about = {
        "model_sha256": localizer.model.sha256,
        "method": localizer.method,
        "sides": list(localizer.model.sides),
        "mirror": localizer.model.mirror,
        "trained_on": _trained_on(localizer.model.path, dataset),
    }
    return localizer.predict, localizer.verdict, about


def _apply(
    function: Callable[[np.ndarray], Any], images: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    for image in images:
        result = np.asarray(function(image))
        yield result if result.dtype == np.uint8 else result.astype(np.float32)


def _trained_on(model: Path | None, dataset: Dataset) -> dict[str, int] | None:
    """How many images the model's run trained on, saw the host of, and fitted thresholds on."""
    if model is None or not (listing := model.with_name(TRAIN)).is_file():
        return None
    trained = read_manifest(str(listing)).samples
    images, hosts = {os.path.realpath(s.image) for s in trained}, {host_of(s) for s in trained}
    groups = {sample.group for sample in trained}
    seen = [os.path.realpath(sample.image) in images for sample in dataset.samples]
    # Two stems that are merely equal, such as 0001, show no common host.
    related = [s.group in hosts if s.group else host_of(s) in groups for s in dataset.samples]
    fitted = set()
    with contextlib.suppress(InputError):  # A run may have had no validation data.
        held_out = read_manifest(str(model.with_name(VALIDATION))).samples
        fitted = {os.path.realpath(sample.image) for sample in held_out}
    return {
        "images": sum(seen),
        "same_host": int(np.logical_or(seen, related).sum()),
        "validation": sum(os.path.realpath(s.image) in fitted for s in dataset.samples),
    }
