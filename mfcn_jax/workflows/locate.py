"""Checking photos: maps, masks, results and the report."""

import dataclasses
import heapq
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.decoding.images import read_image
from mfcn_jax.errors import InputError
from mfcn_jax.inference.localizer import Found, Localizer
from mfcn_jax.parallel import alongside, attempt_each, cores
from mfcn_jax.report import locate_report
from mfcn_jax.report.page import REPORT, Card
from mfcn_jax.storage.output import (
    RESULTS,
    output_folder,
    refuse_foreign,
    sha256,
    unique_stems,
    write_json,
    write_png,
)
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import track

FORMAT = 1
_THREADS = max(2, min(cores() // 2, 8))  # Each holds a few whole photos.


def locate(paths: Sequence[str], out: Path, localizer: Localizer) -> dict[str, Any]:
    """Check files and folders, and write into `out`. Returns what `results.json` holds."""
    files, passed_over = find_images(paths)
    names = dict(zip(files, unique_stems(files), strict=True))
    refuse_foreign(out, "maps", RESULTS, REPORT, locate_report.TABLE)
    masks, maps = (output_folder(out / name, files) for name in ("masks", "maps"))
    root = os.path.commonpath([os.path.dirname(file) for file in files])
    failed: list[Excluded] = []

    def images() -> Iterator[tuple[tuple[str, np.ndarray], np.ndarray]]:
        for path, image in track(attempt_each(read_image, files, _THREADS), "Checking", len(files)):
            if isinstance(image, InputError):
                failed.append(Excluded.of(path, image))
            else:
                yield (path, image), image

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
        return entry, locate_report.card(entry, image, found.levels, root, len(files))

    entries: list[dict[str, Any]] = []
    cards: list[tuple[float, int, Card]] = []  # A heap of the most suspect.
    for _, result in attempt_each(write, alongside(localizer.each, images()), _THREADS):
        if isinstance(result, InputError):
            raise result
        entry, card = result
        entries.append(entry)
        heapq.heappush(cards, (entry["score"], -len(entries), card))
        if len(cards) > locate_report.MOST_CARDS:
            heapq.heappop(cards)
    if not entries:
        raise InputError(
            failed[0].reason if len(failed) == 1 else f"no image could be read: {failed[0].reason}"
        )
    results = {
        "format": FORMAT,
        "images": sorted(entries, key=lambda entry: -entry["score"]),
        "failed": [entry._asdict() for entry in failed],
        "passed_over": len(passed_over),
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
    locate_report.write(
        out, results, [card for *_, card in sorted(cards, reverse=True)], passed_over, root
    )
    return results
