"""Methods by datasets by perturbations, on identical images, with bootstrap intervals."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mfcn_jax.datasets.folders import subfolder
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Excluded, refuse_exclusions
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.bootstrap import gain, intervals
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.report import evaluation_report
from mfcn_jax.report.plots import bar_plot
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import (
    refuse_foreign,
    short_names,
    write_bytes,
    write_csv,
    write_json,
    write_text,
)
from mfcn_jax.workflows.evaluate import evaluate

if TYPE_CHECKING:
    from mfcn_jax.inference.localizer import Localizer

UNTOUCHED = "unperturbed"
NOT_TESTS = "These are not test scores:"
_SHOWN = ("f1", "f1_best", "mcc", "mcc_best", "image_auc")


def load_models(models: Sequence[str], methods: Sequence[str]) -> dict[str, "Localizer"]:
    """Each model with each method, under a short name."""
    from mfcn_jax.inference.localizer import Localizer

    localizers = {}
    for name, model in zip(short_names(models), models, strict=True):
        localizer = Localizer.load(model)
        for method in methods:
            localizers[f"{name}, {method}" if len(methods) > 1 else name] = localizer.changed(
                method
            )
    return localizers


def compare(
    data: Sequence[str],
    models: Mapping[str, "Localizer"],
    maps: Sequence[str],
    perturb: Sequence[str],
    out: Path,
    strict: bool = False,
) -> dict[str, Any]:
    """Write `comparison.json` and `.md`, `per_image.csv` and plots. Returns the JSON.

    Each perturbation is a condition of its own. Saved maps stand only in the unperturbed one, and
    may be in a subfolder named after each dataset.
    """
    conditions: dict[str, list[str]] = {UNTOUCHED: []}
    conditions |= {str(Perturbation.parse(text)): [text] for text in perturb}
    if perturb and not models:
        raise InputError("a perturbation needs a model: saved maps are scored as they are")
    datasets = dict(zip(short_names(data), map(open_dataset, data), strict=True))
    folders = {f"{name} (maps)": path for name, path in zip(short_names(maps), maps, strict=True)}
    refuse_foreign(out, "comparison.json", "comparison.md", "per_image.csv")
    out.mkdir(parents=True, exist_ok=True)
    cells = []
    rows: list[list[Any]] = []
    excluded: list[Excluded] = []
    for name, dataset in datasets.items():
        results = {
            (method, UNTOUCHED): evaluate(dataset, maps=_maps_for(folder, dataset))
            for method, folder in folders.items()
        } | {
            (method, condition): evaluate(dataset, localizer, perturb=texts)
            for method, localizer in models.items()
            for condition, texts in conditions.items()
        }
        excluded += dict.fromkeys(entry for result in results.values() for entry in result.excluded)
        if strict:
            refuse_exclusions(excluded)
        common = set.intersection(*({s.image for s in r.samples} for r in results.values()))
        if not common:
            raise InputError(f"no image of {name} was scored by every method")
        baseline = next(iter(results.values())).only(common)
        for (method, condition), whole in results.items():
            result = dataclasses.replace(whole.only(common), excluded=[])
            cells.append(
                _cell(name, method, condition, result) | {"f1_gain": gain(result, baseline)}
            )
            rows += ([name, method, condition, *row] for row in evaluation_report.rows(result))
    comparison = {"results": cells, "excluded": [entry._asdict() for entry in excluded]}
    write_json(out / "comparison.json", comparison)
    write_csv(
        out / "per_image.csv",
        ["dataset", "method", "perturbation", *evaluation_report.COLUMNS],
        rows,
    )
    _write_overview(out, cells, excluded)
    return comparison


def _maps_for(folder: str, dataset: Dataset) -> str:
    return (os.path.isdir(folder) and subfolder(folder, dataset.name)) or folder


def _cell(dataset: str, method: str, condition: str, result: Evaluation) -> dict[str, Any]:
    names = {"dataset": dataset, "method": method, "perturbation": condition}
    return names | result.summary() | {"intervals": intervals(result)}


def _value(cell: dict[str, Any], name: str) -> float | None:
    return cell["image"]["auc"] if name == "image_auc" else cell["pixel"][name]


def table(cells: list[dict[str, Any]]) -> Table:
    """Each score with its 95% interval."""

    def text(cell: dict[str, Any], name: str) -> str:
        value, interval = _value(cell, name), cell["intervals"][name]
        return "-" if value is None else "{:.3f} ({:.3f} to {:.3f})".format(value, *interval)

    def row(cell: dict[str, Any]) -> list[Any]:
        scores = [cell["floor"]["f1"], *(text(cell, name) for name in _SHOWN), cell["image"]["fpr"]]
        above = cell["f1_gain"] and "{:+.3f} to {:+.3f}".format(*cell["f1_gain"])
        return [*(cell[name] for name in names), *scores, above]

    names = ["dataset", "method", "perturbation", "tampered", "authentic"]
    header = [*names, "floor f1", *_SHOWN, "authentic flagged", "f1 over the first row"]
    return Table(header, list(map(row, cells)))


def leaks(cells: list[dict[str, Any]]) -> Table:
    """The runs that have seen some of the images."""
    seen = {(c["dataset"], c["method"]): c["protocol"].get("trained_on") or {} for c in cells}
    header = ["dataset", "method", "trained on", "share a training host", "thresholds fitted on"]
    return Table(header, [[*key, *n.values()] for key, n in seen.items() if any(n.values())])


def _write_overview(out: Path, cells: list[dict[str, Any]], excluded: list[Excluded]) -> None:
    text = (
        "# Comparison\n\nIn brackets: 95% bootstrap intervals over images.\n\n"
        + table(cells).markdown()
    )
    if (seen := leaks(cells)).rows:
        text += f"\n{NOT_TESTS}\n\n" + seen.markdown()
    for name in "f1", "f1_best":
        panels: dict[str, dict[str, dict[str, list[float]]]] = {}
        for cell in cells:
            if (value := _value(cell, name)) is not None:
                bars = panels.setdefault(f"{name} on {cell['dataset']}", {}).setdefault(
                    cell["method"], {}
                )
                bars[cell["perturbation"]] = [value, *cell["intervals"][name]]
        if panels:
            write_bytes(out / f"{name}.png", bar_plot(panels))
            text += f"\n![{name}]({name}.png)\n"
    if excluded:
        text += "\n## Left out for every method\n\n"
        text += Table(["path", "reason"], [entry[:2] for entry in excluded]).markdown()
    write_text(out / "comparison.md", text)
