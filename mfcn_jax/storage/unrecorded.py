"""Recognising our output by its content, where a folder has no record of it.

Version 0.1.0 kept no record, and a copy made with `cp folder/*` leaves the hidden one behind.
"""

import json
from collections.abc import Callable

from mfcn_jax.storage import paths
from mfcn_jax.storage.output import MARKER, RESULTS
from mfcn_jax.storage.record import Job, Json

PREDICTIONS = ("maps", "masks")  # The subfolders that `locate` writes.
# The keys of `results.json` that say what made the maps.
_LOCALISER = [
    *("model", "model_sha256", "maps", "method"),
    *("thresholds", "verdict_rule", "sides", "mirror"),
]
_RUN = [
    *("run.json", "recipe.toml", "train.csv", "validation.csv", "metrics.jsonl", MARKER),
    *("model.safetensors", "best.safetensors", "checkpoints", "validation"),
    *("seen.npz", "frozen.npz"),
]
# For each command that writes a summary: its JSON file, a key in that, and the files beside it.
SUMMARIES = {
    "evaluate": ("evaluation.json", "protocol", ["scores.csv", "report.html"]),
    "compare": (
        "comparison.json",
        "results",
        ["comparison.md", "per_image.csv", "f1.png", "f1_best.png"],
    ),
    "drlbp crossval": ("crossval.json", "controls", ["roc.png"]),
}


def recognise(folder: str, command: str) -> Job | None:
    """What `command` wrote in `folder`, if anything. Its files are listed without digests."""
    if command in SUMMARIES:
        summary, key, others = SUMMARIES[command]
        found = _json_with(paths.join(folder, summary), key)
        return _job([summary, *others]) if found else None
    recognisers: dict[str, Callable[[str], Job | None]] = {
        "locate": _locate,
        "train": _train,
        "demo": _demo,
    }
    return recognisers[command](folder) if command in recognisers else None


def _job(names: list[str], subfolders: tuple[str, ...] = (), identity: Json | None = None) -> Job:
    return Job(identity or {}, {name: [] for name in names}, list(subfolders))


def _json_with(path: str, *keys: str) -> Json | None:
    try:
        content = json.loads(paths.read_bytes(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.keys() >= set(keys) else None


def _is_marked(folder: str, subfolder: str) -> bool:
    return paths.exists(paths.join(folder, subfolder, MARKER))


def _locate(folder: str) -> Job | None:
    if results := _json_with(paths.join(folder, RESULTS), "format", "images", "versions"):
        written = [str(image.get(key)) for image in results["images"] for key in ("map", "mask")]
        names = [name for name in written if paths.parent(name) in PREDICTIONS]
        identity = {k: results[k] for k in _LOCALISER if k in results}
        job = _job([RESULTS, "results.csv", "report.html", *names], PREDICTIONS, identity)
        job.owned.append(".previews")  # The report's thumbnails, which the results do not list.
        return job
    # An interrupted job left pairs of files and no results. Beside a manifest, masks are truth.
    if all(_is_marked(folder, subfolder) for subfolder in PREDICTIONS) and not paths.exists(
        paths.join(folder, "manifest.csv")
    ):
        maps = [name for name in paths.listing(paths.join(folder, "maps"))[1] if name != MARKER]
        return _job([f"{part}/{name}" for name in maps for part in PREDICTIONS], PREDICTIONS)
    return None


def _train(folder: str) -> Job | None:
    found = _json_with(paths.join(folder, "run.json"), "format", "data")
    return Job(owned=list(_RUN)) if found else None


def _demo(folder: str) -> Job | None:
    names = ["photos/original.jpg", "photos/spliced.jpg"]
    return _job(names, ("photos",)) if _is_marked(folder, "photos") else None
