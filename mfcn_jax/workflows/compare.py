"""Methods by datasets by perturbations, on identical images, with bootstrap intervals."""

import dataclasses
from collections.abc import Mapping, Sequence

from mfcn_jax.datasets.folders import subfolder
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Excluded, refuse_exclusions
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.bootstrap import gain, intervals
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.inference.loading import open_model, own_encoder
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.localizers.interface import Predictor
from mfcn_jax.localizers.saved import open_maps
from mfcn_jax.report import comparison_report, evaluation_report
from mfcn_jax.report.privacy import labels
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import encode_csv, encode_json
from mfcn_jax.workflows.evaluate import evaluate, identity_of

UNTOUCHED = "unperturbed"
_SUMMARY, _SCORES = "comparison.json", "per_image.csv"


def load_models(
    models: Sequence[str],
    methods: Sequence[str] = (),
    encoders: Sequence[str] = (),
    precision: str = "auto",
) -> dict[str, Localizer]:
    """Each model under a short name, and each network once for each of `methods`.

    Each of `encoders` goes to the models that were trained with it.
    """
    _refuse_repeats("method", methods)
    localizers, unused, networks = {}, set(encoders), 0
    for name, model in zip(labels(models), models, strict=True):
        encoder = _encoder_for(model, encoders)
        unused.discard(encoder or "")
        opened = open_model(model, encoder)
        localizer = Localizer(
            opened, precision="auto" if isinstance(opened, Predictor) else precision
        )
        networks += localizer.is_network
        if not (methods and localizer.is_network):
            localizers[name] = localizer
            continue
        for method in methods:
            label = f"{name}, {method}" if len(methods) > 1 else name
            localizers[label] = localizer.changed(method)
    if unused:
        raise InputError(f"no model was trained with the encoder {min(unused)}")
    if not networks and (methods or precision != "auto"):
        raise InputError("a method or a precision applies only to a network, and none is compared")
    return localizers


def _refuse_repeats(kind: str, values: Sequence[str]) -> None:
    if twice := next((value for value in values if values.count(value) > 1), None):
        raise InputError(f"the {kind} {twice!r} is given twice")


def _encoder_for(model: str, encoders: Sequence[str]) -> str | None:
    if not encoders or (stored := own_encoder(model)) is None:
        return None
    from mfcn_jax.models.encoders import same_encoder

    return (
        stored
        if stored in encoders
        else next((e for e in encoders if same_encoder(e, stored)), None)
    )


def compare(
    data: Sequence[str],
    models: Mapping[str, Localizer],
    maps: Sequence[str],
    perturb: Sequence[str],
    out: paths.PathLike,
    strict: bool = False,
) -> dict:
    """Write `comparison.json` and `.md`, `per_image.csv` and plots. Returns the JSON.

    Each perturbation is a condition of its own. Saved maps stand only in the unperturbed one, and
    may be in a subfolder named after each dataset.
    """
    _refuse_repeats("perturbation", [str(Perturbation.parse(text)) for text in perturb])
    conditions: dict[str, list[str]] = {UNTOUCHED: []}
    conditions |= {str(Perturbation.parse(text)): [text] for text in perturb}
    if perturb and not models:
        raise InputError("a perturbation needs a model: saved maps are scored as they are")
    paths.checked(out)
    datasets = dict(zip(labels(data), map(open_dataset, data), strict=True))
    if strict:
        refuse_exclusions([entry for dataset in datasets.values() for entry in dataset.excluded])
    folders = {f"{name} (maps)": path for name, path in zip(labels(maps), maps, strict=True)}
    saved = {
        name: {label: _maps_for(folder, dataset) for label, folder in folders.items()}
        for name, dataset in datasets.items()
    }
    identity = {
        "data": [dataset.path for dataset in datasets.values()],
        "models": [identity_of(localizer) for localizer in models.values()],
        "maps": [identity_of(own) for by_label in saved.values() for own in by_label.values()],
        "perturbations": list(conditions),
    }
    with claim(out, "compare", identity, inputs=[d.path for d in datasets.values()]) as folder:
        folder.reserve([_SUMMARY, _SCORES, *comparison_report.FILES])
        cells, rows, excluded = [], [], list[Excluded]()
        for name, dataset in datasets.items():
            results = {
                (label, UNTOUCHED): evaluate(dataset, own) for label, own in saved[name].items()
            }
            for label, localizer in models.items():
                for condition, texts in conditions.items():
                    results[label, condition] = evaluate(dataset, localizer, perturb=texts)
            excluded += dict.fromkeys(e for result in results.values() for e in result.excluded)
            if strict:
                refuse_exclusions(excluded)
            results = _on_common_images(name, results)
            baseline = next(iter(results.values()))
            for (label, condition), result in results.items():
                names = {"dataset": name, "method": label, "perturbation": condition}
                spread = {"intervals": intervals(result), "f1_gain": gain(result, baseline)}
                cells.append(names | result.summary() | spread)
                rows += [[*names.values(), *row] for row in evaluation_report.rows(result)]
        comparison = {"results": cells, "excluded": [entry._asdict() for entry in excluded]}
        header = ["dataset", "method", "perturbation", *evaluation_report.COLUMNS]
        files = {_SUMMARY: encode_json(comparison), _SCORES: encode_csv(header, rows)}
        files |= comparison_report.overview(cells, excluded)
        for file, content in files.items():
            folder.write(file, content)
        for file in set(comparison_report.FILES) - files.keys():
            folder.remove(file)
    return comparison


def _maps_for(folder: str, dataset: Dataset) -> Localizer:
    own = (paths.is_dir(paths.checked(folder)) and subfolder(folder, dataset.name)) or folder
    return Localizer(open_maps(own, [sample.image for sample in dataset.samples]))


def _on_common_images(
    dataset: str, results: dict[tuple[str, str], Evaluation]
) -> dict[tuple[str, str], Evaluation]:
    common = set.intersection(*({s.image for s in r.samples} for r in results.values()))
    if not common:
        raise InputError(f"no image of {dataset} was scored by every method")
    return {key: dataclasses.replace(r.only(common), excluded=[]) for key, r in results.items()}
