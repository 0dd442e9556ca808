"""`mfcn locate`."""

from typing import Annotated

from typer import Argument, Option

from mfcn_jax.cli import localizing, options
from mfcn_jax.cli.printing import name_unchecked, show_photos


def locate(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    out: Annotated[str, options.path("DIR", "Where maps, masks and the report go.")],
    model: options.Model = None,
    maps: Annotated[str | None, options.path("DIR", "Use a tool's saved maps instead.")] = None,
    encoder: options.Encoder = None,
    method: localizing.Method = None,
    threshold: Annotated[
        float | None,
        Option(help="Replaces the fitted surface threshold, and the calibration."),
    ] = None,
    edge_threshold: Annotated[float | None, Option(help="The same for the edge branch.")] = None,
    precision: options.Precision = None,
    json: options.Json = False,
) -> None:
    """Find spliced regions in photos."""
    from mfcn_jax.datasets.folders import find_images
    from mfcn_jax.inference.localizer import Localizer
    from mfcn_jax.localizers.saved import open_maps
    from mfcn_jax.workflows import locate as workflow

    if maps is None:
        localizing.tune_for([model])
        localizer = Localizer.load(
            model,
            encoder=encoder,
            method=method,
            threshold=threshold,
            edge_threshold=edge_threshold,
            precision=precision or "auto",
        )
    else:
        localizing.refuse_beside_maps(
            model=model,
            encoder=encoder,
            method=method,
            threshold=threshold,
            edge_threshold=edge_threshold,
            precision=precision,
        )
        localizer = Localizer(open_maps(maps, find_images(paths)[0]))
    show_results(workflow.locate(paths, out, localizer), out, json)


def show_results(results: dict, out: str, json: bool) -> None:
    from mfcn_jax.report.locate_report import TABLE, summary
    from mfcn_jax.report.page import REPORT
    from mfcn_jax.storage.paths import join

    name_unchecked(results, TABLE)
    show_photos(results, "score", json, [*summary(results), f"Report: {join(out, REPORT)}"])
