"""`mfcn train`."""

from typing import Annotated

from typer import Argument, Exit, Option

from mfcn_jax.cli import options
from mfcn_jax.cli.prepare import StoreGb
from mfcn_jax.cli.printing import show
from mfcn_jax.errors import InputError
from mfcn_jax.terminal import notice


def train(
    recipe: Annotated[str, Argument(help="mfcn, sfcn, compact, dinov2, tiny, or a TOML file.")],
    out: Annotated[str, options.path("RUN", "The run's folder, or a gs:// URL.")],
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
    workers: Annotated[
        int | None,
        Option(min=0, help="Processes that read batches.", show_default="as the devices need"),
    ] = None,
    store_gb: StoreGb = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other machines of a Slurm job or a TPU slice.")
    ] = False,
    coordinator: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Join the other machines by hand, at process 0."),
    ] = None,
    processes: Annotated[int | None, Option(min=1, help="With --coordinator: how many.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="With --coordinator: which.")] = None,
    json: options.Json = False,
) -> None:
    """Train a network. The same command again resumes."""
    keys = {text.partition("=")[0].strip() for text in settings or ()}
    if photos is None and any(key.startswith("forge.") for key in keys):
        raise InputError("the forge settings have no effect without --photos")
    if validation is not None and "validation_share" in keys:
        raise InputError("validation_share has no effect with --validation")
    if not data and "use_authentic" in keys:
        raise InputError("use_authentic has no effect without --data")

    from mfcn_jax.training.recipe import Recipe

    chosen = Recipe.load(recipe, settings or ())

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
            workers=workers,
            store_gb=store_gb,
        )
    except Stopped as stop:
        notice(f"mfcn: {stop}")
        raise Exit(stop.exit_status) from None
    show({"model": str(model), "steps": chosen.steps}, json, [f"Wrote {model}"])
