"""`mfcn locate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import show_photos


def locate(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where maps, masks and the report go.")],
    model: options.Model = None,
    method: options.Method = "surface",
    threshold: Annotated[
        float | None,
        Option(help="Replaces the fitted surface threshold, and the calibration."),
    ] = None,
    edge_threshold: Annotated[float | None, Option(help="The same for the edge branch.")] = None,
    json: options.Json = False,
) -> None:
    """Find spliced regions in photos."""
    from mfcn_jax.inference.localizer import Localizer
    from mfcn_jax.workflows import locate as workflow

    localizer = Localizer.load(
        model, method=method, threshold=threshold, edge_threshold=edge_threshold
    )
    show_results(workflow.locate(paths, out, localizer), out, json)


def show_results(results: dict[str, Any], out: Path, json: bool) -> None:
    from mfcn_jax.report.locate_report import summary
    from mfcn_jax.report.page import REPORT

    show_photos(results, "score", json, [*summary(results), f"Report: {out / REPORT}"])
