"""What `locate` says of its results: the summary, the page and the table."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.evaluation.verdict import FLAGGED, Verdict
from mfcn_jax.report.page import REPORT, Card, write_page
from mfcn_jax.report.pictures import side_by_side
from mfcn_jax.storage.output import write_csv

TABLE = "results.csv"
MOST_CARDS = 2000
_COLUMNS = ("path", "verdict", "score", "spliced_share", "width", "height", "map", "sha256")


def card(
    entry: Mapping[str, Any], image: np.ndarray, levels: np.ndarray, root: str, count: int
) -> Card:
    """One of `count` photos. The page is for passing on, so names are given from `root` down."""
    name, verdict = os.path.relpath(entry["path"], root), entry["verdict"]
    picture = side_by_side(
        image, levels, 640 if count <= 100 else 384 if verdict == FLAGGED else 256
    )
    facts = {
        "score": entry["score"],
        "marked": f"{entry['spliced_share']:.1%}",
        "full map": entry["map"],
        "SHA-256": entry["sha256"],
    }
    return Card(name, encode_jpeg(picture, 80), picture.shape, verdict, verdict == FLAGGED, facts)


def write(
    out: Path, results: dict[str, Any], cards: list[Card], others: list[str], root: str
) -> None:
    """The table of all files, and the page of these `cards`. `others` are not images."""
    unchecked = [(entry["path"], entry["reason"]) for entry in results["failed"]]
    unchecked += [(path, "its name is not that of an image format") for path in others]
    rows = [[entry[name] for name in _COLUMNS] for entry in results["images"]]
    rows += [
        [path, f"not checked: {why}", *[None] * (len(_COLUMNS) - 2)] for path, why in unchecked
    ]
    write_csv(out / TABLE, _COLUMNS, rows)
    prefix = os.path.join(root, "")
    failed = [
        Excluded(os.path.relpath(p, root), why.replace(prefix, "", 1)) for p, why in unchecked
    ]
    made = {"model SHA-256": results["model_sha256"], "method": results["method"]}
    cut = len(cards) < len(results["images"])
    heading = "Most suspect first" + f" (the first {len(cards)})" * cut
    text = [
        *summary(results),
        "Warm colours mark likely spliced pixels, and the white line is 0.5.",
    ]
    write_page(
        out / REPORT, "Splice check", text, {heading: cards}, failed, made | results["versions"]
    )


def summary(results: dict[str, Any]) -> list[str]:
    """The result, and how far to trust it, in a few sentences."""
    images, rule = results["images"], Verdict(**results["verdict_rule"])
    flagged = sum(image["verdict"] == FLAGGED for image in images)
    rates = (
        "This model's rate of false alarms has not been measured."
        if rule.false_alarms is None
        else f"On its validation data this model flagged {rule.false_alarms:.0%} of "
        f"{rule.authentic or 'the'} untouched photos and {rule.detections:.0%} of "
        f"{rule.tampered or 'the'} forged ones; other kinds of photo may differ."
    )
    return [
        f"Possible splice in {flagged} of {len(images)}: a score of {rule.threshold:.2f} or more. "
        "A map is a lead, not proof.",
        rates,
    ]
