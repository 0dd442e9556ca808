"""The DWT-DRLBP jobs: cross-validate, fit and predict."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.pipeline import make_pipeline

from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample, refuse_exclusions
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier, load_model, save_model
from mfcn_jax.drlbp.crossval import SCORES, cross_validate
from mfcn_jax.drlbp.described import ALIKE, Described, combine, describe
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED
from mfcn_jax.report.plots import roc_plot
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import refuse_foreign, short_names, write_bytes, write_json


def _describe_all(
    data: Sequence[str], descriptor: DWTDRLBP, qualities: Sequence[int | None], strict: bool
) -> dict[str, Described]:
    datasets = [open_dataset(path, masks=False) for path in data]
    parts = [describe(dataset, descriptor, qualities) for dataset in datasets]
    if strict:
        refuse_exclusions([entry for part in parts for entry in part.excluded])
    return dict(zip(short_names(data), parts, strict=True))


def crossval(
    data: Sequence[str],
    descriptor: DWTDRLBP,
    classifier: SpliceClassifier,
    folds: int = 10,
    out: Path | None = None,
    strict: bool = False,
) -> dict[str, Any]:
    """Run the protocol and its controls. `out` gets `crossval.json` and `roc.png`."""
    if out:
        refuse_foreign(out, "crossval.json", "roc.png")
        out.mkdir(parents=True, exist_ok=True)
    parts = _describe_all(data, descriptor, (None, ALIKE), strict)
    result, curves = cross_validate(parts, classifier, folds)
    result["settings"] = descriptor.get_params() | classifier.get_params()
    if out:
        write_json(out / "crossval.json", result)
        write_bytes(out / "roc.png", roc_plot(curves))
    return result


def studies(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each dataset's result, then the combined one if there are several."""
    return result["datasets"] | ({"combined": result} if len(result["datasets"]) > 1 else {})


def tables(result: dict[str, Any]) -> list[Table]:
    """Breakdowns, scores and controls."""
    named = studies(result)
    groups = [
        [f"{trait}: {value}", scores["images"], scores["accuracy"]]
        for trait, values in result["groups"].items()
        for value, scores in values.items()
    ]
    main = [
        [
            name,
            r["tampered"],
            r["authentic"],
            *("{mean:.3f} ± {std:.3f}".format(**r[s]) for s in SCORES),
        ]
        for name, r in named.items()
    ]
    controls = [
        [name, *(control["accuracy"] for control in r["controls"].values()), r["guessing"]]
        for name, r in named.items()
    ]
    keys = ["train", "test", "reencoded", "accuracy", "auc", "guessing"]
    transfers = [[row[key] for key in keys] for row in result["cross_dataset"]]
    every = [
        Table(["", "images", "accuracy"], groups),
        Table(["", "tampered", "authentic", *SCORES], main),
        Table(
            ["accuracy of controls", "headers only", "saved alike", "grouped by host", "guessing"],
            controls,
        ),
        Table(["trained on", "tested on", "saved alike", *keys[3:]], transfers),
    ]
    return [table for table in every if table.rows]


def fit(
    data: Sequence[str],
    descriptor: DWTDRLBP,
    classifier: SpliceClassifier,
    out: Path,
    strict: bool = False,
) -> dict[str, Any]:
    """Fit on all the images, and write the model file."""
    if out.exists():
        try:
            load_model(out)
        except InputError:
            raise InputError(
                f"{out} exists and is not a DWT-DRLBP model; choose another name"
            ) from None
    out.parent.mkdir(parents=True, exist_ok=True)
    quality = descriptor.jpeg_quality
    whole = combine(list(_describe_all(data, descriptor, [quality], strict).values()))
    tampered, authentic = int(whole.labels.sum()), int((1 - whole.labels).sum())
    if not (tampered and authentic):
        raise InputError(
            f"both classes are needed: there are {tampered} tampered, {authentic} authentic"
        )
    classifier.fit(whole.features[quality], whole.labels, whole.hosts)
    save_model(make_pipeline(descriptor, classifier), out)
    return {
        "model": str(out),
        "tampered": tampered,
        "authentic": authentic,
        "C": classifier.C_,
        "gamma": classifier.gamma_,
        "excluded": [entry._asdict() for entry in whole.excluded],
    }


def predict(paths: Sequence[str], model: str | os.PathLike[str]) -> dict[str, Any]:
    """Each image's probability of a splice, most suspect first."""
    descriptor, classifier = load_model(model)
    files, passed_over = find_images(paths)
    quality, photos = (
        descriptor.jpeg_quality,
        Dataset("", "photos", [Sample(f, False) for f in files]),
    )
    described = describe(photos, descriptor, [quality])
    if not described.samples:
        raise InputError(f"no image could be read: {described.excluded[0].reason}")
    chances = classifier.predict_proba(described.features[quality])[:, 1].tolist()
    images = [
        {"path": sample.image, "probability": chance, "verdict": FLAGGED if chance > 0.5 else CLEAR}
        for chance, sample in sorted(
            zip(chances, described.samples, strict=True), key=lambda p: -p[0]
        )
    ]
    failed = [entry._asdict() for entry in described.excluded]
    return {"images": images, "failed": failed, "passed_over": len(passed_over)}
