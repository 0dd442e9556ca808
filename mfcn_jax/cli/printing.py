"""Results on stdout."""

import json
from collections.abc import Iterable
from typing import Any

from mfcn_jax.terminal import printable


def show(result: dict[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    """Print `result` as JSON, or else `lines`."""
    print(
        json.dumps(result, indent=2, allow_nan=False)
        if as_json
        else "\n".join(map(printable, lines))
    )
