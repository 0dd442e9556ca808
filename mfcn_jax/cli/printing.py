"""Results on stdout."""

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from typer import Exit

from mfcn_jax.terminal import notice, printable

if TYPE_CHECKING:
    from mfcn_jax.datasets.samples import Excluded
    from mfcn_jax.storage.record import Json

_MOST_NAMED = 10  # On the terminal, of each kind.


def show(result: "Json", as_json: bool, lines: Iterable[str]) -> None:
    """Print `result` as JSON, or else `lines`."""
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)
    else:
        print("\n".join(map(printable, lines)), flush=True)


def finish(excluded: Iterable["Excluded | Json"]) -> None:
    """Name what was left out (entries, or their JSON). Exit with 1 if any is unreadable."""
    from mfcn_jax.datasets.samples import Excluded, report_exclusions

    entries = [Excluded(**entry) if isinstance(entry, dict) else entry for entry in excluded]
    report_exclusions(entries)
    if any(entry.unreadable for entry in entries):
        raise Exit(1)


def show_photos(results: "Json", score: str, as_json: bool, closing: Iterable[str] = ()) -> None:
    """Print each photo's `score` and verdict. Exit with 1 if any photo failed."""
    here = os.path.join(os.getcwd(), "")
    lines = [
        f"{image[score]:.2f}  {image['verdict']:15}  {image['path'].removeprefix(here)}"
        for image in results["images"]
    ]
    show(results, as_json, [*lines, *closing])
    if results["passed_over"]:
        notice(f"Files passed over as not images: {results['passed_over']}")
    for failure in results["failed"]:
        notice(f"Failed: {failure['reason']}")
    if results["failed"]:
        raise Exit(1)


def name_unchecked(results: "Json", listed_in: str) -> None:
    """Name on stderr the frames, photos and other files that were given but not checked."""
    several = (image for image in results["images"] if image.get("frames", 1) > 1)
    for lines in (
        [f"Checked only frame {i['frame'] + 1} of {i['frames']}: {i['path']}" for i in several],
        [f"Not checked: {entry['reason']}" for entry in results["not_checked"]],
        [f"Not an image: {path}" for path in results["passed_over_files"]],
    ):
        for line in lines[:_MOST_NAMED]:
            notice(line)
        if len(lines) > _MOST_NAMED:
            notice(f"The same goes for {len(lines) - _MOST_NAMED} more, which {listed_in} lists")
