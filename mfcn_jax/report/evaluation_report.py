"""What `evaluate --out` writes."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.scores import PIXEL_SCORES, f1_curve
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED
from mfcn_jax.report import plots
from mfcn_jax.report.page import REPORT, Card, write_page
from mfcn_jax.report.pictures import side_by_side
from mfcn_jax.report.tables import image_table, pixel_table
from mfcn_jax.storage.output import refuse_foreign, sha256, write_csv, write_json

SUMMARY, SCORES = "evaluation.json", "scores.csv"
COLUMNS = ("image", "tampered", "score", *PIXEL_SCORES)
_CASES = 6


def claim(out: Path) -> None:
    """Fail now, not after the scoring, if `out` cannot take the results."""
    refuse_foreign(out, SUMMARY, SCORES, REPORT)
    out.mkdir(parents=True, exist_ok=True)


def rows(result: Evaluation) -> Iterator[list[Any]]:
    """The `COLUMNS` of each image, with None for a score that it does not have."""
    for index, sample in enumerate(result.samples):
        values = (result.per_image[name][index] for name in COLUMNS[2:])
        yield [
            sample.image,
            int(sample.tampered),
            *(None if np.isnan(v) else float(v) for v in values),
        ]


def cautions(result: Evaluation) -> list[str]:
    """What a reader must know beside the scores."""
    protocol, lines = result.protocol, []
    if protocol["perturbations"]:
        lines.append(f"Every image was perturbed: {', then '.join(protocol['perturbations'])}.")
    if (seen := protocol.get("trained_on")) and any(seen.values()):
        lines.append(
            f"This run was trained on {seen['images']} of these images, {seen['same_host']} share "
            f"a host photo with its training set, and its thresholds were fitted on "
            f"{seen['validation']}: these are not test scores."
        )
    return [
        *lines,
        "f1_best and mcc_best pick the best threshold for each image; the rest use 0.5.",
    ]


def write(
    out: Path,
    name: str,
    result: Evaluation,
    shown: Callable[[Sample], tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> None:
    """`shown` gives a sample's image, mask and uint8 map."""
    write_json(out / SUMMARY, result.summary())
    write_csv(out / SCORES, COLUMNS, rows(result))
    f1, score = result.per_image["f1"], result.per_image["score"]

    def card(index: int) -> Card:
        sample, flagged = result.samples[index], score[index] >= result.verdict.threshold
        image, mask, levels = shown(sample)
        picture = side_by_side(image, levels, 512, mask)
        facts = {"f1": f1[index]} if sample.tampered else {}
        facts |= {"score": score[index], "SHA-256": sha256(sample.image)}
        name, label = os.path.basename(sample.image), FLAGGED if flagged else CLEAR
        return Card(name, encode_jpeg(picture, 80), picture.shape, label, flagged, facts)

    ranked = [int(i) for i in np.argsort(-f1, kind="stable") if not np.isnan(f1[i])]
    cases = {
        "Best cases": ranked[:_CASES],
        "Worst cases": ranked[_CASES:][::-1][:_CASES],
        "Most suspect authentic images": [
            int(i) for i in np.argsort(-score) if not result.labels[i]
        ][:_CASES],
    }
    curves = {}
    if ranked:
        curves["F1 by threshold"] = plots.threshold_plot(f1_curve(result.counts[ranked]).mean(0))
    if result.tampered and result.authentic:
        curves["ROC"] = plots.roc_plot({"whole images": (result.labels, score)})
    write_page(
        out / REPORT,
        f"Evaluation on {name}",
        [*cautions(result), "In the pictures, white outlines what was found and cyan the truth."],
        {heading: [card(index) for index in indices] for heading, indices in cases.items()},
        result.excluded,
        result.protocol,
        [pixel_table(result), image_table(result)],
        curves,
    )
