"""`mfcn data`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from mfcn_jax.cli import options
from mfcn_jax.cli.prepare import prepare
from mfcn_jax.cli.printing import finish, show
from mfcn_jax.errors import InputError
from mfcn_jax.storage.paths import real

if TYPE_CHECKING:
    from mfcn_jax.datasets.samples import Dataset

app = Typer(help="Check, prepare and make datasets.", no_args_is_help=True)
DatasetPath = Annotated[str, Argument(help="A dataset's folder, or a manifest.")]
Out = Annotated[str, options.path("DIR", "Where the new dataset goes.")]


@app.command()
def audit(
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="Datasets' folders, or manifests.")
    ],
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Decode every file, and report what would distort a result."""
    from mfcn_jax.datasets import audit as workflow
    from mfcn_jax.datasets.opening import open_dataset
    from mfcn_jax.datasets.samples import Excluded, refuse_exclusions

    if len({real(path) for path in paths}) < len(paths):
        raise InputError(f"a dataset is given twice among {', '.join(paths)}")
    result = workflow.audit([open_dataset(path, masks=None) for path in paths])
    if strict:
        refuse_exclusions([Excluded(**entry) for entry in result["excluded"]])
    lines = []
    for dataset in result["datasets"]:
        lines.append(
            "{path} ({layout}): {tampered} tampered, {authentic} authentic".format(**dataset)
        )
        lines += [f"  Masks: {rule}" for rule in dataset["mask_rules"]]
        if (headers := dataset["header_only"])["accuracy"] is not None:
            lines.append(
                "  Accuracy from file headers: {accuracy:.1%}; by guessing: {guessing:.1%}".format(
                    **headers
                )
                + ": how the files were saved gives the label away" * headers["gives_label_away"]
            )
    lines.append(f"Left out: {len(result['excluded'])}")
    findings = {
        "Tampered images with an empty mask": result["empty_masks"],
        "Files with several frames, of which one is read": result["several_frames"],
        "Sets of identical images": [" = ".join(group) for group in result["duplicates"]],
        "Pairs that share a host across datasets": [" ~ ".join(p) for p in result["shared_hosts"]],
    }
    for title, entries in findings.items():
        lines += [f"{title}: {len(entries)}", *(f"  {entry}" for entry in entries[:5])]
    show(result, json, lines)
    finish(result["excluded"])


app.command()(prepare)


@app.command()
def masks(path: DatasetPath, out: Out, json: options.Json = False) -> None:
    """Derive ground truth by comparing each tampered image with its host."""
    from mfcn_jax.datasets.host_masks import write_host_masks
    from mfcn_jax.datasets.opening import open_dataset

    _show_dataset(write_host_masks(open_dataset(path, masks=False), out), out, json)


@app.command()
def forge(
    photos: Annotated[str, Argument(help="A folder of untouched photos.")],
    out: Out,
    objects: options.Objects = None,
    count: Annotated[int, Option(min=1, help="How many images.")] = 200,
    size: Annotated[int, Option(min=32, max=4096, help="Their side, in pixels.")] = 256,
    seed: Annotated[int, Option(min=0, help="Another seed gives other images.")] = 0,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a forge.* or perturb.* key of compact."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Forge splices and copy-moves, with exact masks, as training does."""
    from mfcn_jax.datasets.opening import open_photos
    from mfcn_jax.loader.forged import write_forged
    from mfcn_jax.runtime.process import tune_process
    from mfcn_jax.training.recipe import Recipe

    for setting in settings or ():
        if not setting.strip().startswith(("forge.", "perturb.")):
            raise InputError(f"{setting} has no effect here: only forge.* and perturb.* keys do")
    recipe = Recipe.load("compact", settings or ())
    if objects is not None and not recipe.forge.objects:
        raise InputError("--objects has no effect with forge.objects=0")
    tune_process()
    untouched = open_photos(photos, objects)
    forged = write_forged(untouched, out, count, size, seed, recipe.perturb, recipe.forge)
    _show_dataset(forged, out, json)


def _show_dataset(dataset: "Dataset", folder: str, json: bool) -> None:
    excluded = [entry._asdict() for entry in dataset.excluded]
    result = {"tampered": dataset.tampered, "authentic": dataset.authentic, "excluded": excluded}
    line = f"{dataset.tampered} tampered and {dataset.authentic} authentic images in {folder}"
    show(result | {"folder": str(folder)}, json, [line])
    finish(excluded)
