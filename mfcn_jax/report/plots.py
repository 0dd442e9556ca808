"""Plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mfcn_jax.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _panels(count: int, size: tuple[float, float] = (4.6, 3.8)) -> list["Axes"]:
    from matplotlib.figure import Figure

    figure = Figure((size[0] * count, size[1]), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0].tolist()
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return panels


def _plain(text: str) -> str:
    """Text that Matplotlib neither sets as mathematics nor leaves out of a legend."""
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def _png(axes: "Axes") -> bytes:
    file = io.BytesIO()
    axes.figure.savefig(file, format="png", dpi=110)  # type: ignore[union-attr]
    return file.getvalue()


def roc_plot(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> bytes:
    """One ROC curve for each name's labels and scores."""
    from sklearn.metrics import auc, roc_curve

    (axes,) = _panels(1)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, (labels, scores) in curves.items():
        fpr, tpr, _ = roc_curve(labels, scores)
        axes.plot(fpr, tpr, label=f"{_plain(name)} (AUC {auc(fpr, tpr):.3f})")
    axes.set(xlabel="authentic images flagged", ylabel="tampered images flagged")
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    return _png(axes)


def threshold_plot(f1: np.ndarray) -> bytes:
    """Mean F1 at each of the 256 levels."""
    (axes,) = _panels(1)
    axes.plot(np.arange(256) / 255, f1)
    axes.axhline(f1[0], ls=":", color="grey", label="floor: every pixel spliced")
    axes.set(xlabel="threshold", ylabel="mean F1", ylim=(0, 1))
    axes.legend(frameon=False)
    return _png(axes)


Bars = Mapping[str, Mapping[str, Sequence[float]]]


def bar_plot(panels: Mapping[str, Bars]) -> bytes:
    """`panels[title][series][category]` is a value, then the ends of its interval."""
    names = list(dict.fromkeys(name for bars in panels.values() for name in bars))
    most = max(sum(map(len, bars.values())) for bars in panels.values())
    all_axes = _panels(len(panels), (5.5, min(40, 1.8 + 0.24 * most)))
    legend = {}
    for axes, (title, bars) in zip(all_axes, panels.items(), strict=True):
        categories = list(dict.fromkeys(c for values in bars.values() for c in values))
        height = 0.8 / len(bars)
        for index, (name, values) in enumerate(bars.items()):
            at = [categories.index(c) - 0.4 + height * (index + 0.5) for c in values]
            value, low, high = np.array(list(values.values()), float).T
            errors, colour = abs(np.array([value - low, high - value])), f"C{names.index(name)}"
            legend[_plain(name)] = axes.barh(at, value, height, xerr=errors, color=colour)
        axes.set_yticks(range(len(categories)), [_plain(c) for c in categories])
        axes.set(xlabel=_plain(title))
        axes.invert_yaxis()
    handles: list = list(legend.values())
    axes.figure.legend(handles, legend, loc="outside upper center", ncols=2, frameon=False)
    return _png(axes)
