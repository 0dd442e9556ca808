"""What `locate`, `evaluate` and `compare` share."""

from collections.abc import Iterable
from typing import Annotated

from typer import Option

from mfcn_jax.errors import InputError

Method = Annotated[
    str | None,
    Option(metavar="surface|edge-enhanced", help="Which map of a network.", show_default="surface"),
]


def tune_for(models: Iterable[str | None]) -> None:
    """Tune the process if any of these is a network. Other localisers never import JAX."""
    from mfcn_jax.inference.loading import is_network

    if any(map(is_network, models)):
        from mfcn_jax.runtime.process import tune_process

        tune_process()


def refuse_beside_maps(**options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        option = given[0].replace("_", "-")
        raise InputError(f"saved maps are used as they are, so --{option} does not apply")
