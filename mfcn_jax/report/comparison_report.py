"""The tables and plots of `compare`."""

from collections.abc import Sequence

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.report.plots import bar_plot
from mfcn_jax.report.privacy import left_out
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import encode_text

OVERVIEW = "comparison.md"
NOT_TESTS = "These are not test scores:"
_SHOWN = ("f1", "f1_best", "mcc", "mcc_best", "image_auc")
_PLOTTED = ("f1", "f1_best")
FILES = (OVERVIEW, *(f"{name}.png" for name in _PLOTTED))

Cell = dict  # One entry of `results` in `comparison.json`: a method, dataset and perturbation.


def _value(cell: Cell, name: str) -> float | None:
    return cell["image"]["auc"] if name == "image_auc" else cell["pixel"][name]


def table(cells: Sequence[Cell]) -> Table:
    """Each score with its 95% interval."""

    def text(cell: Cell, name: str) -> str:
        value, interval = _value(cell, name), cell["intervals"][name]
        return "-" if value is None else "{:.3f} ({:.3f} to {:.3f})".format(value, *interval)

    def row(cell: Cell) -> list[object]:
        scores = [cell["floor"]["f1"], *(text(cell, name) for name in _SHOWN), cell["image"]["fpr"]]
        above = cell["f1_gain"] and "{:+.3f} to {:+.3f}".format(*cell["f1_gain"])
        return [*(cell[name] for name in names), *scores, above]

    names = ["dataset", "method", "perturbation", "tampered", "authentic"]
    header = [*names, "floor f1", *_SHOWN, "authentic flagged", "f1 over the first row"]
    return Table(header, list(map(row, cells)))


def leaks(cells: Sequence[Cell]) -> Table:
    """The runs that have seen some of the images."""
    seen = {(c["dataset"], c["method"]): c["protocol"].get("trained_on") or {} for c in cells}
    header = ["dataset", "method", "trained on", "share a training host", "thresholds fitted on"]
    kinds = "images", "same_host", "validation"
    rows = [[*key, *(n[kind] for kind in kinds)] for key, n in seen.items() if any(n.values())]
    return Table(header, rows)


def overview(cells: Sequence[Cell], excluded: Sequence[Excluded]) -> dict[str, bytes]:
    """The Markdown page and its plots, by file name."""
    files = {}
    text = (
        "# Comparison\n\nIn brackets: 95% bootstrap intervals over images.\n\n"
        + table(cells).markdown()
    )
    if (seen := leaks(cells)).rows:
        text += f"\n{NOT_TESTS}\n\n" + seen.markdown()
    for name in _PLOTTED:
        panels: dict[str, dict[str, dict[str, list[float]]]] = {}
        for cell in cells:
            if (value := _value(cell, name)) is not None:
                bars = panels.setdefault(f"{name} on {cell['dataset']}", {}).setdefault(
                    cell["method"], {}
                )
                bars[cell["perturbation"]] = [value, *cell["intervals"][name]]
        if panels:
            files[f"{name}.png"] = bar_plot(panels)
            text += f"\n![{name}]({name}.png)\n"
    if excluded:
        images, others = left_out(excluded, list({cell["protocol"]["data"] for cell in cells}))
        text += "\n## Left out for every method\n\n"
        text += Table(["image", "reason"], [entry[:2] for entry in images]).markdown() * bool(
            images
        )
        text += f"\nFiles that are not images: {others}.\n" * bool(others)
    return files | {OVERVIEW: encode_text(text)}
