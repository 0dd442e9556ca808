"""Checking photos: maps, masks, `results.json` and the report."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.evaluation.verdict import FLAGGED, Verdict
from mfcn_jax.files.folders import find_images
from mfcn_jax.files.images import read_image
from mfcn_jax.files.output import (
    RESULTS,
    output_folder,
    refuse_foreign,
    sha256,
    unique_stems,
    write_json,
    write_png,
)
from mfcn_jax.files.parallel import attempt_each
from mfcn_jax.files.samples import Excluded
from mfcn_jax.inference.localizer import Found, Localizer
from mfcn_jax.report.page import REPORT, Card, write_page
from mfcn_jax.report.pictures import side_by_side
from mfcn_jax.terminal import track
from mfcn_jax.workflows.provenance import versions

FORMAT = 1
_MOST_CARDS = 2000


def locate(paths: Sequence[str], out: Path, localizer: Localizer) -> dict[str, Any]:
    """Check files and folders, and write into `out`. Returns what `results.json` holds."""
    files, passed_over = find_images(paths)
    names = dict(zip(files, unique_stems(files), strict=True))
    refuse_foreign(out, "maps", RESULTS, REPORT)
    masks, maps = (output_folder(out / name, files) for name in ("masks", "maps"))
    root = os.path.commonpath([os.path.dirname(file) for file in files])
    side = 640 if len(files) <= 100 else 256
    failed: list[Excluded] = []
    waiting: collections.deque[tuple[str, np.ndarray]] = collections.deque()

    def images() -> Iterator[np.ndarray]:
        for path, image in track(
            attempt_each(read_image, files, threads=2), "Checking", len(files)
        ):
            if isinstance(image, InputError):
                failed.append(Excluded.of(path, image))
            else:
                waiting.append((path, image))
                yield image

    def write(job: tuple[tuple[str, np.ndarray], Found]) -> tuple[dict[str, Any], Card]:
        (path, image), found = job
        name, mask = f"{names[path]}.png", found.mask
        write_png(maps / name, found.levels)
        write_png(masks / name, mask)
        entry = {
            "path": path,
            "sha256": sha256(path),
            "height": mask.shape[0],
            "width": mask.shape[1],
            "verdict": found.verdict,
            "score": found.score,
            "spliced_share": np.count_nonzero(mask) / mask.size,
            "map": f"maps/{name}",
            "mask": f"masks/{name}",
        }
        picture = side_by_side(image, found.levels, side)
        facts = {
            "score": found.score,
            "marked": f"{entry['spliced_share']:.1%}",
            "SHA-256": entry["sha256"],
        }
        shown, flagged = os.path.relpath(path, root), found.verdict == FLAGGED
        return entry, Card(
            shown, encode_jpeg(picture, 80), picture.shape, found.verdict, flagged, facts
        )

    entries, cards = [], []
    jobs = ((waiting.popleft(), found) for found in localizer.each(images()))
    for _, result in attempt_each(write, jobs, threads=2):
        if isinstance(result, InputError):
            raise result
        entries.append(result[0])
        cards.append(result[1])
        if len(cards) > 2 * _MOST_CARDS:
            cards = _most_suspect(cards)
    if not entries:
        raise InputError(
            failed[0].reason if len(failed) == 1 else f"no image could be read: {failed[0].reason}"
        )
    results = {
        "format": FORMAT,
        "images": sorted(entries, key=lambda entry: -entry["score"]),
        "failed": [entry._asdict() for entry in failed],
        "passed_over": passed_over,
        "model_sha256": localizer.model.sha256,
        "method": localizer.method,
        "thresholds": {
            "surface": localizer.model.threshold,
            "edge": localizer.model.edge_threshold,
        },
        "verdict_rule": dataclasses.asdict(localizer.verdict),
        "versions": versions(),
    }
    write_json(out / RESULTS, results)
    # The page is for passing on, so it does not say where the photos are kept.
    prefix = os.path.join(root, "")
    failed = [
        Excluded(os.path.relpath(p, root), why.replace(prefix, "", 1)) for p, why, _ in failed
    ]
    made = {"model SHA-256": localizer.model.sha256, "method": localizer.method, **versions()}
    heading = "Most suspect first" + f" (the first {_MOST_CARDS})" * (len(entries) > _MOST_CARDS)
    text = [
        *summary(results),
        "Warm colours mark likely spliced pixels, and the white line is 0.5.",
    ]
    write_page(out / REPORT, "Splice check", text, {heading: _most_suspect(cards)}, failed, made)
    return results


def _most_suspect(cards: list[Card]) -> list[Card]:
    return sorted(cards, key=lambda card: card.facts["score"], reverse=True)[:_MOST_CARDS]  # type: ignore[arg-type,return-value]


def summary(results: dict[str, Any]) -> list[str]:
    """The result, and how far to trust it, in a few sentences."""
    images, rule = results["images"], Verdict(**results["verdict_rule"])
    flagged = sum(image["verdict"] == FLAGGED for image in images)
    rates = (
        "This model's rate of false alarms has not been measured."
        if rule.false_alarms is None
        else f"On its validation data this model flagged {rule.false_alarms:.0%} of untouched "
        f"photos and {rule.detections:.0%} of forged ones; other kinds of photo may differ."
    )
    return [f"Possible splice in {flagged} of {len(images)}. A map is a lead, not proof.", rates]
