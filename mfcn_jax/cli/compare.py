"""`mfcn compare`."""

from typing import Annotated

from typer import Option

from mfcn_jax.cli import localizing, options
from mfcn_jax.cli.printing import finish, show


def compare(
    data: options.Datasets,
    out: Annotated[str, options.path("DIR", "Where the tables and plots go.")],
    model: Annotated[
        list[str] | None, Option(metavar="M", help='As for `mfcn locate`, or "shipped".')
    ] = None,
    maps: Annotated[list[str] | None, options.path("DIR", "A tool's saved maps.")] = None,
    encoder: Annotated[
        list[str] | None,
        Option(metavar="MODULE:CLASS", help="Your own encoder, for the models trained with it."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="surface|edge-enhanced", help="For each network.", show_default="surface"),
    ] = None,
    precision: options.Precision = None,
    perturb: options.Perturb = None,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Compare methods on identical images. Every list option may be repeated."""
    from mfcn_jax.report import comparison_report as report
    from mfcn_jax.storage.paths import join
    from mfcn_jax.workflows import compare as workflow

    models = model or ([] if maps else ["shipped"])
    if not models:
        localizing.refuse_beside_maps(encoder=encoder, method=method, precision=precision)
    localizing.tune_for(models)
    localizers = workflow.load_models(models, method or (), encoder or (), precision or "auto")
    result = workflow.compare(data, localizers, maps or (), perturb or (), out, strict)
    lines = report.table(result["results"]).lines()
    if (seen := report.leaks(result["results"])).rows:
        lines += ["", report.NOT_TESTS, *seen.lines()]
    show(result, json, [*lines, f"Wrote {join(out, report.OVERVIEW)}"])
    finish(result["excluded"])
