"""`mfcn evaluate`."""

from typing import Annotated

from mfcn_jax.cli import localizing, options
from mfcn_jax.cli.printing import finish, show


def evaluate(
    data: options.Data,
    model: options.Model = None,
    maps: Annotated[str | None, options.path("DIR", "Score saved maps instead.")] = None,
    encoder: options.Encoder = None,
    method: localizing.Method = None,
    precision: options.Precision = None,
    perturb: options.Perturb = None,
    out: Annotated[str | None, options.path("DIR", "Write a report and a CSV here.")] = None,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Score a model, or saved maps, on a dataset."""
    from mfcn_jax.inference.localizer import Localizer
    from mfcn_jax.report.evaluation_report import cautions
    from mfcn_jax.report.tables import image_table, pixel_table
    from mfcn_jax.workflows import evaluate as workflow

    localizer = None
    if maps is None:
        localizing.tune_for([model])
        localizer = Localizer.load(
            model, encoder=encoder, method=method, precision=precision or "auto"
        )
    else:
        localizing.refuse_beside_maps(
            model=model, encoder=encoder, method=method, precision=precision
        )
    result = workflow.evaluate(
        data, localizer, maps=maps, perturb=perturb or (), strict=strict, out=out
    )
    lines = [*pixel_table(result).lines(), "", *image_table(result).lines(), "", *cautions(result)]
    show(result.summary(), json, lines)
    finish(result.excluded)
