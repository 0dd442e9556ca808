"""The results of `mfcn bench`, as lines for a terminal."""

from collections.abc import Iterator, Sequence

from mfcn_jax.bench.case import PARTS, Result
from mfcn_jax.report.tables import Table

_LABELS = {"train": "train step", "pipeline": "from files", "loader": "loader alone"}


def lines(cases: Sequence[Result]) -> Iterator[str]:
    """A table for each case, with what was timed above it and the other figures below."""
    for index, case in enumerate(cases):
        settings, device = case["settings"], case["device"]
        if index:
            yield ""
        yield (
            "{} at {}x{}, ".format(settings["model"] or settings["encoder"], *settings["size"])
            + f"batch {settings['batch_size']}, {settings['precision']}; "
            f"{device['count']} x {device['name']}, {device['threads']} threads"
        )
        header = ["", "images/s", "quartiles", "effective GFLOP/s", "compile s"]
        rows = [_row(part, case[part]) for part in PARTS if part in case]
        if "baseline" in case:
            header.append("x baseline")
            for row, part in zip(rows, (part for part in PARTS if part in case), strict=True):
                row.append(case["baseline"]["ratios"].get(part))
        yield from Table(header, rows).lines()
        yield from _notes(case)


def _row(part: str, entry: Result) -> list[object]:
    label = _LABELS.get(part, part) + (f", crop {entry['crop']}" if "crop" in entry else "")
    if "error" in entry:
        return [label, entry["error"], None, None, None]
    return [
        label,
        round(entry["images_per_second"], 3),
        "{:.1f} to {:.1f}".format(*entry["quartiles"]),
        round(entry["flop_per_second"] / 1e9) if "flop_per_second" in entry else None,
        entry["compile_seconds"] or None,
    ]


def _notes(case: Result) -> Iterator[str]:
    if peak := case.get("matrix_peak_flop_per_second"):
        yield f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s"
    if latency := case.get("latency_seconds"):
        yield f"Latency at batch 1: {1000 * latency:.1f} ms"
    if memory := case.get("peak_memory_bytes"):
        yield f"Peak memory: {memory / 2**30:.2f} GiB"
    if scaling := case.get("scaling"):
        speeds = (f"{devices}: {speed:.1f}" for devices, speed in scaling.items())
        yield f"Training images/s by devices: {', '.join(speeds)}"
    if (share := (case.get("loader") or case.get("pipeline", {})).get("stored_share")) is not None:
        yield f"Images read from the decoded store: {share:.0%}"
    for key, (then, now) in case.get("baseline", {}).get("differences", {}).items():
        meaning = "; format 1 timed short bursts, which miss stalls" if key == "format" else ""
        yield f"The baseline differs in {key}: {then} there, {now} here{meaning}"
