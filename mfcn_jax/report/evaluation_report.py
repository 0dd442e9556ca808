"""What `evaluate --out` writes."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.scores import PIXEL_SCORES, f1_curve
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED
from mfcn_jax.report import plots
from mfcn_jax.report.page import REPORT, Card, render_page
from mfcn_jax.report.privacy import left_out
from mfcn_jax.report.tables import image_table, pixel_table
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import Folder
from mfcn_jax.storage.output import encode_csv, encode_json

FILES = SUMMARY, SCORES, _ = "evaluation.json", "scores.csv", REPORT
COLUMNS = ("image", "tampered", "score", *PIXEL_SCORES)
PICTURE_SIDE = 512
_CASES = 6

# For some samples: by image path, a picture and the SHA-256 of the image's file.
Illustrator = Callable[[Sequence[Sample]], Mapping[str, tuple[bytes, str]]]


def rows(result: Evaluation) -> Iterator[list[object]]:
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
    if (seen := protocol["trained_on"]) and any(seen.values()):
        least = "" if seen.get("complete", True) else "at least "
        lines.append(
            f"This run was trained on {least}{seen['images']} of these images, {seen['same_host']} "
            f"share a host photo with its training set, and its thresholds were fitted on "
            f"{seen['validation']}: these are not test scores."
        )
    elif seen is None and "model_sha256" in protocol:
        lines.append("Whether the model was trained on any of these images is unknown.")
    if several := protocol["several_frames"]:
        lines.append(f"Of {several} files with several frames, only the main frame was scored.")
    return [
        *lines,
        "f1_best and mcc_best pick the best threshold for each image; the rest use 0.5.",
    ]


def write(folder: Folder, name: str, result: Evaluation, illustrate: Illustrator) -> None:
    folder.write(SUMMARY, encode_json(result.summary()))
    folder.write(SCORES, encode_csv(COLUMNS, rows(result)))
    f1, score = result.per_image["f1"], result.per_image["score"]
    ranked = [int(i) for i in np.argsort(-f1, kind="stable") if not np.isnan(f1[i])]
    authentic = [int(i) for i in np.argsort(-score, kind="stable") if not result.labels[i]]
    cases = {
        "Best cases": ranked[:_CASES],
        "Worst cases": ranked[_CASES:][::-1][:_CASES],
        "Most suspect authentic images": authentic[:_CASES],
    }
    pictures = illustrate([result.samples[i] for indices in cases.values() for i in indices])

    def card(index: int) -> Card:
        sample, flagged = result.samples[index], score[index] >= result.verdict.threshold
        picture, digest = pictures.get(sample.image, (None, None))
        facts = {"f1": f1[index]} if sample.tampered else {}
        facts |= {"score": score[index], "SHA-256": digest}
        return Card(
            paths.name(sample.image), picture, FLAGGED if flagged else CLEAR, flagged, facts
        )

    curves = {}
    if ranked:
        curves["F1 by threshold"] = plots.threshold_plot(f1_curve(result.counts[ranked]).mean(0))
    if result.tampered and result.authentic:
        curves["ROC"] = plots.roc_plot({"whole images": (result.labels, score)})
    legend = "In the pictures, white outlines the map at 0.5, which is scored, and cyan the truth."
    # A note may name any file, so the page only points to them.
    notes = [f"Notes on the dataset, in {SUMMARY}: {len(result.notes)}."] * bool(result.notes)
    page = render_page(
        f"Evaluation on {name}",
        [*cautions(result), *notes, legend],
        {heading: [card(index) for index in indices] for heading, indices in cases.items()},
        left_out(result.excluded, [result.protocol["data"]]),
        result.protocol,
        [pixel_table(result), image_table(result)],
        curves,
    )
    folder.write(REPORT, page)
