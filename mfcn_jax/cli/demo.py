"""`mfcn demo`."""

from mfcn_jax.cli import localizing, options
from mfcn_jax.cli.locate import show_results


def demo(
    out: options.Out = "demo",
    json: options.Json = False,
) -> None:
    """Forge a splice and find it with the shipped model."""
    from mfcn_jax.workflows import demo as workflow

    localizing.tune_for([None])
    show_results(workflow.demo(out), out, json)
