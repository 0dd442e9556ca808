"""Results on stdout."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from typer import Exit

from mfcn_jax.terminal import notice, printable


def show(result: dict[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    """Print `result` as JSON, or else `lines`."""
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)
    else:
        print("\n".join(map(printable, lines)), flush=True)


def finish(excluded: Iterable[Any]) -> None:
    """Name what was left out (entries, or their JSON). Exit with 1 if any is unreadable."""
    from mfcn_jax.datasets.samples import Excluded, report_exclusions

    entries = [Excluded(**entry) if isinstance(entry, dict) else entry for entry in excluded]
    report_exclusions(entries)
    if any(entry.unreadable for entry in entries):
        raise Exit(1)


def show_photos(
    results: dict[str, Any], score: str, as_json: bool, closing: Iterable[str] = ()
) -> None:
    """Print each photo's `score` and verdict. Exit with 1 if any photo failed."""
    here = os.path.join(os.getcwd(), "")
    lines = [
        f"{image[score]:.2f}  {image['verdict']:15}  {image['path'].removeprefix(here)}"
        for image in results["images"]
    ]
    show(results, as_json, [*lines, *closing])
    for image in results["images"]:
        if image.get("frames", 1) > 1:
            notice(f"{image['path']}: checked frame {image['frame'] + 1} of {image['frames']}")
    if results["passed_over"]:
        names = _first_few(results.get("passed_over_files", ()))
        notice(f"Files passed over as not images: {results['passed_over']}{names}")
    for path, reason in ((failure["path"], failure["reason"]) for failure in results["failed"]):
        notice(f"Failed: {reason}" if path in reason else f"{path} was not checked: {reason}")
    if results["failed"]:
        raise Exit(1)


def _first_few(names: Sequence[str]) -> str:
    return f" ({', '.join(names[:10])}{', ...' * (len(names) > 10)})" if names else ""
