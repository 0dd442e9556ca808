"""`mfcn data prepare`."""

from typing import Annotated

from typer import Argument, Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import finish, show

StoreGb = Annotated[
    float | None,
    Option(
        min=0,
        help="The most disk space for a dataset's decoded images; 0 for none.",
        show_default="half of what is free, up to 200",
    ),
]


def prepare(
    path: Annotated[str, Argument(help="A dataset's folder, or a manifest.")],
    recipe: Annotated[
        str, Option(help="The recipe at whose scales (`sides`) images are decoded.")
    ] = "compact",
    store_gb: StoreGb = None,
    json: options.Json = False,
) -> None:
    """Write a dataset's TFDS records and decode its images now, and not on its first use."""
    from mfcn_jax.datasets.opening import open_dataset
    from mfcn_jax.loader import decoded, records
    from mfcn_jax.training.recipe import sides_of

    sides = sides_of(recipe)
    prepared = records.prepare(open_dataset(path), required=True)
    dataset, budget = prepared.dataset, None if store_gb is None else store_gb * 1e9
    store = decoded.Decoded(prepared, sides, False, budget).store
    stored = sum(position in store for position in prepared.positions.values()) / len(dataset)
    result = {
        "tampered": dataset.tampered,
        "authentic": dataset.authentic,
        "excluded": [entry._asdict() for entry in dataset.excluded],
        "folder": str(prepared.folder),
        "stored": stored,
    }
    line = "{tampered} tampered and {authentic} authentic images in {folder}; {stored:.0%} decoded"
    show(result, json, [line.format(**result)])
    finish(dataset.excluded)
