"""`mfcn bench`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import show
from mfcn_jax.errors import InputError


def bench(
    recipe: Annotated[str, Option(help="mfcn, sfcn, compact, tiny, or a TOML file.")] = "compact",
    size: Annotated[str, Option(metavar="HxW", help="The images' size.")] = "256x384",
    batch: Annotated[
        int | None, Option(min=1, help="Images over all devices.", show_default="the recipe's")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timings of each figure.")] = 7,
    settings: options.Settings = None,
    profile: Annotated[
        Path | None, Option(metavar="DIR", help="Write traces for Perfetto.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Time training and inference on this machine."""
    if not (sides := re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", size.lower())):
        raise InputError(f"a size is written like 256x384, with sides up to 9999, not {size!r}")

    from mfcn_jax.bench import run as workflow
    from mfcn_jax.report.tables import Table
    from mfcn_jax.training.recipe import Recipe

    chosen = Recipe.load(recipe, [*(settings or ()), *([f"batch_size={batch}"] if batch else ())])
    result = workflow.bench(chosen, (int(sides[1]), int(sides[2])), repeats, profile)
    labels = {
        "train": "train step",
        "inference": "inference",
        "pipeline": f"from files, crop {chosen.crop}",
    }
    rows = [
        [
            label,
            result[key]["images_per_second"],
            "{:.1f} to {:.1f}".format(*result[key]["quartiles"]),
            round(result[key]["flop_per_second"] / 1e9) if key != "pipeline" else None,
            result[key]["compile_seconds"],
        ]
        for key, label in labels.items()
    ]
    device, precision = result["device"], result["settings"]["precision"]
    lines = [
        f"{chosen.encoder}, {size}, batch {chosen.batch_size}, {precision}; "
        f"{device['count']} x {device['name']}, {device['threads']} threads",
        *Table(["", "images/s", "quartiles", "effective GFLOP/s", "compile s"], rows).lines(),
        f"Matrix-product peak: {result['matrix_peak_flop_per_second'] / 1e9:.0f} GFLOP/s",
        f"Latency at batch 1: {1000 * result['latency_seconds']:.1f} ms",
        f"Peak memory: {result['peak_memory_bytes'] / 2**30:.2f} GiB",
        "Training images/s by devices: "
        + ", ".join(f"{n}: {x:.1f}" for n, x in result["scaling"].items()),
    ]
    show(result, json, lines)
