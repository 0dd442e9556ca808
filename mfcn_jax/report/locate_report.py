"""What `locate` says of its results: the summary, the page and the table."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import UInt8

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.evaluation.verdict import FLAGGED, Verdict
from mfcn_jax.localizers.results_file import RULE, Entry
from mfcn_jax.report.page import Card, render_page
from mfcn_jax.report.pictures import side_by_side
from mfcn_jax.report.privacy import left_out
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import encode_csv

TABLE = "results.csv"
MOST_CARDS = 2000
_COLUMNS = (
    *("path", "verdict", "score", "spliced_share", "width", "height", "map", "sha256"),
    *("frame", "frames"),
)


def side(count: int, flagged: bool) -> int:
    """The longer side of a photo's picture on a page of `count` photos."""
    return 640 if count <= 100 else 384 if flagged else 256


def picture(
    image: UInt8[np.ndarray, "_ _ 3"], levels: UInt8[np.ndarray, "h w"], flagged: bool, count: int
) -> bytes:
    """A photo beside its map, which has an outline only if the photo is flagged."""
    return side_by_side(image, levels, side(count, flagged), outline=flagged)


def _frame_checked(entry: Entry) -> str | None:
    """For a file with several pictures, which of them was checked."""
    frames = entry.get("frames", 1)
    return f"frame {entry['frame'] + 1} of {frames}" if frames > 1 else None


def _card(entry: Entry, shown: bytes | None) -> Card:
    name = entry.get("name") or paths.name(entry["path"])
    left, top, right, bottom = entry.get("box") or (0, 0, entry["width"], entry["height"])
    inner = f"{right - left}x{bottom - top} pixels inside its border"
    framed = (right - left, bottom - top) != (entry["width"], entry["height"])
    # The map of a photo that shares its name is called after folders that the page must not show.
    stem = paths.stem(entry["map"])
    private = "__" in stem and stem not in name.replace("/", "__")
    facts = {
        "score": entry["score"],
        "marked": f"{entry['spliced_share']:.1%}",
        "checked": ", ".join(filter(None, [_frame_checked(entry), inner * framed])),
        "full map": "" if private else entry["map"],
        "SHA-256": entry["sha256"],
    }
    facts = {key: value for key, value in facts.items() if value != ""}
    return Card(name, shown, entry["verdict"], entry["verdict"] == FLAGGED, facts)


def _unchecked(results: Mapping) -> list[Excluded]:
    entries = [*results["failed"], *results["not_checked"]]
    reason = "its name is not that of an image format"
    return [
        *(Excluded(entry["path"], entry["reason"]) for entry in entries),
        *(Excluded(path, reason) for path in results["passed_over_files"]),
    ]


def table(results: Mapping) -> bytes:
    """A row for every file, checked or not."""
    rows = [[entry.get(name) for name in _COLUMNS] for entry in results["images"]]
    blank = [None] * (len(_COLUMNS) - 2)
    rows += [[path, f"not checked: {why}", *blank] for path, why, _ in _unchecked(results)]
    return encode_csv(_COLUMNS, rows)


def page(results: Mapping, pictures: Sequence[bytes | None]) -> bytes:
    """The report, with a card for as many of the most suspect photos as there are `pictures`."""
    cards = [_card(*pair) for pair in zip(results["images"], pictures, strict=False)]
    cut = len(cards) < len(results["images"])
    heading = "Most suspect first" + f" (the first {len(cards)})" * cut
    text = [
        *summary(results),
        "Warm colours mark likely spliced pixels. In a flagged photo, a white line marks 0.5.",
    ]
    keys = {"model": "model", "maps": "maps", "model_sha256": "model SHA-256", "method": "method"}
    made = {label: results[key] for key, label in keys.items() if results.get(key)}
    facts = made | results["versions"]
    return render_page("Splice check", text, {heading: cards}, left_out(_unchecked(results)), facts)


def summary(results: Mapping) -> list[str]:
    """The result, and how far to trust it, in a few sentences."""
    images, rule = results["images"], Verdict(**results[RULE])
    flagged = sum(image["verdict"] == FLAGGED for image in images)
    rates = (
        "This model's rate of false alarms has not been measured."
        if rule.false_alarms is None
        else f"On its validation data this model flagged {rule.false_alarms:.0%} of "
        f"{rule.authentic or 'the'} untouched photos and {rule.detections:.0%} of "
        f"{rule.tampered or 'the'} forged ones; other kinds of photo may differ."
    )
    lines = [
        f"Possible splice in {flagged} of {len(images)}: a score of {rule.threshold:.2f} or more. "
        "A map is a lead, not proof.",
        rates,
    ]
    if pending := results["pending"]:
        lines.append(f"The job was interrupted with {pending} to go. The same command goes on.")
    if earlier := results.get("earlier"):
        lines.append(f"The folder's results also hold {earlier} from earlier commands.")
    return lines
