"""Comparing a result with an earlier one."""

import json

from mfcn_jax.bench.case import PARTS, Result
from mfcn_jax.errors import InputError, check_format
from mfcn_jax.storage import paths

FORMAT = 2  # Format 1 holds medians of short bursts.
_SWEPT = ("size", "batch_size", "precision")


def read_cases(path: str) -> list[Result]:
    """The cases of a file from `mfcn bench --out` or `--json`, of any version."""
    try:
        stored = json.loads(paths.read_bytes(path))
        check_format(path, stored["format"], FORMAT)
        cases = stored.get("cases", [stored])
        for case in cases:
            compare(case, cases)  # It reads every key that a real comparison will need.
        return [cases[0], *cases[1:]]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not a result of mfcn bench") from error


def _conditions(case: Result) -> dict[str, object]:
    """Everything but the code that can change a speed."""
    settings = dict(case["settings"])
    found = {"format": case["format"], **settings.pop("recipe"), **settings}
    found |= {f"device {key}": case["device"][key] for key in ("name", "count", "threads")}
    found |= {name: v for name, v in case["versions"].items() if name != "mfcn-jax"}
    return json.loads(json.dumps(found))  # So that tuples equal the lists that they are stored as.


def _speeds(case: Result) -> dict[str, float]:
    speeds = {part: case[part]["images_per_second"] for part in PARTS if part in case}
    return {part: speed for part, speed in speeds.items() if speed}


def compare(case: Result, earlier: list[Result]) -> Result:
    """`case` beside the one of `earlier` that is most like it.

    Returns:
        `ratios`: for each part that both have timed, this speed over the earlier one.
        `differences`: for each setting that differs, the earlier value and this one.
    """
    now = _conditions(case)

    def differences(other: Result) -> dict[str, list[object]]:
        then = _conditions(other)
        # A file of format 1 has no `data` or `model`, and was made without either.
        then = {"data": None, "model": None} | then
        return {key: [then[key], now[key]] for key in now if key in then and then[key] != now[key]}

    nearest = min(earlier, key=lambda other: sum(key in differences(other) for key in _SWEPT))
    before = _speeds(nearest)
    return {
        "ratios": {part: x / before[part] for part, x in _speeds(case).items() if part in before},
        "differences": differences(nearest),
    }
