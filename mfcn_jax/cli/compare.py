"""`mfcn compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import finish, show


def compare(
    data: options.Datasets,
    out: Annotated[Path, Option(metavar="DIR", help="Where the tables and plots go.")],
    model: Annotated[
        list[str] | None, Option(metavar="M", help='A model file, a run folder or "shipped".')
    ] = None,
    maps: Annotated[list[str] | None, Option(metavar="DIR", help="A tool's saved maps.")] = None,
    method: Annotated[
        list[str] | None, Option(metavar="surface|edge-enhanced", show_default="surface")
    ] = None,
    perturb: options.Perturb = None,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Compare methods on identical images. Every list option may be repeated."""
    from mfcn_jax.workflows import compare as workflow

    models = model or ([] if maps else ["shipped"])
    localizers = workflow.load_models(models, method or ["surface"]) if models else {}
    result = workflow.compare(data, localizers, maps or (), perturb or (), out, strict)
    lines = workflow.table(result["results"]).lines()
    if (seen := workflow.leaks(result["results"])).rows:
        lines += ["", workflow.NOT_TESTS, *seen.lines()]
    show(result, json, [*lines, f"Wrote {out / 'comparison.md'}"])
    finish(result["excluded"])
