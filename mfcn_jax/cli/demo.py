"""`mfcn demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mfcn_jax.cli import options
from mfcn_jax.cli.locate import show_results


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the results go.")] = Path("demo"),
    json: options.Json = False,
) -> None:
    """Forge a splice and find it with the shipped model."""
    from mfcn_jax.workflows import demo as workflow

    show_results(workflow.demo(out), out, json)
