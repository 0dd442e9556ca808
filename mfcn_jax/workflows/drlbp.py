"""The DWT-DRLBP jobs: cross-validate, fit and predict."""

import contextlib
import hashlib
from collections.abc import Sequence

from sklearn.pipeline import make_pipeline

from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample, refuse_exclusions
from mfcn_jax.datasets.seen import seen_in
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier, load_model
from mfcn_jax.drlbp.crossval import SCORES, cross_validate
from mfcn_jax.drlbp.described import REENCODED, Described, combine, describe
from mfcn_jax.drlbp.descriptor import NO_COLOUR
from mfcn_jax.drlbp.model import FIT, encode_model, settings, stored_identity
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED
from mfcn_jax.report.plots import roc_plot
from mfcn_jax.report.tables import Table
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim, claim_file
from mfcn_jax.storage.output import encode_json, short_names
from mfcn_jax.storage.record import Json


def _identity(data: Sequence[str], descriptor: DWTDRLBP, classifier: SpliceClassifier) -> Json:
    # A digest, because a model file is passed on and must not hold the paths.
    places = ascii([paths.real(paths.checked(path)) for path in data]).encode()
    return settings(descriptor, classifier) | {"data": hashlib.sha256(places).hexdigest()}


def _describe_all(
    data: Sequence[str], descriptor: DWTDRLBP, qualities: Sequence[int | None], strict: bool
) -> dict[str, Described]:
    if len({paths.real(path) for path in data}) < len(data):
        raise InputError(f"a dataset is given twice among {', '.join(data)}")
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
    out: paths.PathLike | None = None,
    strict: bool = False,
) -> Json:
    """Run the protocol and its controls. `out` gets `crossval.json` and `roc.png`."""
    identity = _identity(data, descriptor, classifier) | {"folds": folds}
    with (
        contextlib.nullcontext()
        if out is None
        else claim(out, "drlbp crossval", identity) as folder
    ):
        if folder:
            folder.reserve(["crossval.json", "roc.png"])
        parts = _describe_all(data, descriptor, (None, REENCODED), strict)
        result, curves = cross_validate(parts, classifier, folds)
        result["settings"] = descriptor.get_params() | classifier.get_params()
        if folder:
            folder.write("crossval.json", encode_json(result))
            folder.write("roc.png", roc_plot(curves))
    return result


def studies(result: Json) -> dict[str, Json]:
    """Each dataset's result, then the combined one if there are several."""
    return result["datasets"] | ({"combined": result} if len(result["datasets"]) > 1 else {})


def tables(result: Json) -> list[Table]:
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
    keys = ["train", "test", "reencoded", "images", "accuracy", "auc", "guessing"]
    transfers = [[row[key] for key in keys] for row in result["cross_dataset"]]
    every = [
        Table(["", "images", "accuracy"], groups),
        Table(["", "tampered", "authentic", *SCORES], main),
        Table(
            ["accuracy of controls", "headers only", "re-encoded", "grouped by host", "guessing"],
            controls,
        ),
        Table(["trained on", "tested on", "re-encoded", *keys[3:]], transfers),
    ]
    return [table for table in every if table.rows]


def fit(
    data: Sequence[str],
    descriptor: DWTDRLBP,
    classifier: SpliceClassifier,
    out: paths.PathLike,
    strict: bool = False,
) -> Json:
    """Fit on all the images, and write the model file."""
    identity, quality = _identity(data, descriptor, classifier), descriptor.jpeg_quality
    with claim_file(out, FIT, identity, stored_identity) as write:
        whole = combine(list(_describe_all(data, descriptor, [quality], strict).values()))
        tampered, authentic = int(whole.labels.sum()), int((1 - whole.labels).sum())
        if not (tampered and authentic):
            raise InputError(
                f"both classes are needed, and {tampered} tampered and {authentic} authentic "
                "images are in colour and can be read"
            )
        classifier.fit(whole.features[quality], whole.labels, whole.hosts)
        seen = seen_in([(image.sample, image.digest) for image in whole.facts])
        write(encode_model(make_pipeline(descriptor, classifier), identity["data"], seen))
    return {
        "model": str(out),
        "tampered": tampered,
        "authentic": authentic,
        "C": classifier.C_,
        "gamma": classifier.gamma_,
        "excluded": [entry._asdict() for entry in whole.excluded],
    }


def predict(photos: Sequence[str], model: paths.PathLike) -> Json:
    """Each image's probability of a splice, most suspect first."""
    descriptor, classifier = load_model(model)
    files, passed_over = find_images(photos)
    dataset = Dataset("", "photos", [Sample(file, False) for file in files])
    described = describe(dataset, descriptor, [descriptor.jpeg_quality])
    (features,) = described.features.values()
    grey = [entry.path for entry in described.excluded if entry.reason == NO_COLOUR]
    failed = [entry for entry in described.excluded if entry.reason != NO_COLOUR]
    if not described.facts:
        unread = f"no image could be read: {failed[0].reason}" if failed else ""
        raise InputError(unread or f"{grey[0]} was not checked: {NO_COLOUR}")
    chances = classifier.predict_proba(features)[:, 1].tolist()
    images = [
        {
            "path": image.sample.image,
            "probability": chance,
            "verdict": FLAGGED if chance > 0.5 else CLEAR,
            "frame": image.frame,
            "frames": image.frames,
        }
        for chance, image in zip(chances, described.facts, strict=True)
    ]
    return {
        "images": sorted(images, key=lambda image: -image["probability"]),
        "failed": [entry._asdict() for entry in failed],
        "not_checked": [{"path": path, "reason": f"{path}: {NO_COLOUR}"} for path in grey],
        "passed_over": len(passed_over),
        "passed_over_files": passed_over,
    }
