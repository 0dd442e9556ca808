"""`mfcn train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import show
from mfcn_jax.errors import InputError
from mfcn_jax.terminal import notice


def train(
    recipe: Annotated[str, Argument(help="mfcn, sfcn, compact, tiny, or a TOML file.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    data: Annotated[
        list[str] | None, Option(metavar="PATH", help="A dataset with masks. May be repeated.")
    ] = None,
    photos: Annotated[
        str | None, Option(metavar="DIR", help="Untouched photos to forge from while training.")
    ] = None,
    objects: options.Objects = None,
    validation: Annotated[
        str | None, Option(metavar="PATH", help="Validate on this, not on a share of the data.")
    ] = None,
    settings: options.Settings = None,
    strict: options.Strict = False,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other hosts of a Slurm job or a TPU slice.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join the other hosts by hand, at host 0.")
    ] = None,
    processes: Annotated[int | None, Option(min=1, help="With --coordinator: how many.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="With --coordinator: which.")] = None,
    json: options.Json = False,
) -> None:
    """Train a network. The same command again resumes."""
    from mfcn_jax.training.recipe import Recipe

    chosen = Recipe.load(recipe, settings or ())
    if photos is None and any(text.strip().startswith("forge.") for text in settings or ()):
        raise InputError("the forge settings have no effect without --photos")

    from mfcn_jax.runtime.process import tune_process
    from mfcn_jax.training import loop
    from mfcn_jax.training.processes import join
    from mfcn_jax.training.stepping import Stopped

    tune_process()
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        join(coordinator, processes, process_id)
    try:
        model = loop.train(
            chosen,
            data or (),
            out,
            photos=photos,
            objects=objects,
            validation=validation,
            strict=strict,
        )
    except Stopped as stop:
        notice(f"mfcn: {stop}")
        raise Exit(stop.exit_status) from None
    show({"model": str(model), "steps": chosen.steps}, json, [f"Wrote {model}"])
