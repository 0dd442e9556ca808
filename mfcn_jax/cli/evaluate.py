"""`mfcn evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import finish, show


def evaluate(
    data: options.Data,
    model: options.Model = None,
    maps: Annotated[str | None, Option(metavar="DIR", help="Score saved maps instead.")] = None,
    method: Annotated[
        str | None,
        Option(metavar="surface|edge-enhanced", help="Which map.", show_default="surface"),
    ] = None,
    perturb: options.Perturb = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report and a CSV here.")
    ] = None,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Score a model, or saved maps, on a dataset."""
    from mfcn_jax.report.evaluation_report import cautions
    from mfcn_jax.report.tables import image_table, pixel_table
    from mfcn_jax.workflows import evaluate as workflow

    result = workflow.evaluate(
        data, model, maps=maps, method=method, perturb=perturb or (), strict=strict, out=out
    )
    lines = [*pixel_table(result).lines(), "", *image_table(result).lines(), "", *cautions(result)]
    show(result.summary(), json, lines)
    finish(result.excluded)
