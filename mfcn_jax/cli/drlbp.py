"""`mfcn drlbp`."""

from typing import Annotated

from typer import Argument, Option, Typer

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import finish, name_unchecked, show, show_photos

app = Typer(
    help="Say whether whole images are spliced, by DWT-DRLBP and an SVM.", no_args_is_help=True
)
Wavelet = Annotated[str, Option(help="Any discrete wavelet of PyWavelets.")]
Grid = Annotated[int, Option(help="Blocks along each side of a band.")]
Chroma = Annotated[
    str, Option(metavar="rgb|stored", help="From decoded RGB, or as a JPEG holds it.")
]
Scaling = Annotated[str, Option(metavar="root|minmax|none", help="Of the features.")]
Search = Annotated[bool, Option(help="Choose C and gamma inside the folds, or use the paper's.")]


@app.command()
def crossval(
    data: options.Datasets,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Write the JSON and an ROC plot.")
    ] = None,
    wavelet: Wavelet = "db4",
    grid: Grid = 1,
    chroma: Chroma = "rgb",
    scaling: Scaling = "root",
    search: Search = True,
    folds: Annotated[int, Option(min=2)] = 10,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Of the folds.")] = 0,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Cross-validate as the paper does, with controls."""
    from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier
    from mfcn_jax.workflows import drlbp as workflow

    classifier = SpliceClassifier(scaling=scaling, search=search, random_state=seed)
    result = workflow.crossval(
        data, DWTDRLBP(wavelet, grid, chroma).fit(), classifier, folds, out, strict
    )
    lines = [line for table in workflow.tables(result) for line in (*table.lines(), "")]
    show(
        result,
        json,
        lines + [f"{name}: {r['meaning']}" for name, r in workflow.studies(result).items()],
    )
    finish(result["excluded"])


@app.command()
def fit(
    data: options.Datasets,
    out: Annotated[str, Option(metavar="FILE", help="The model file to write.")],
    wavelet: Wavelet = "db4",
    grid: Grid = 1,
    chroma: Chroma = "rgb",
    scaling: Scaling = "root",
    search: Search = True,
    reencode: Annotated[
        bool, Option(help="Re-encode every image as a JPEG first, now and when predicting.")
    ] = True,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Fit a model on all the images."""
    from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier
    from mfcn_jax.drlbp.described import REENCODED
    from mfcn_jax.workflows import drlbp as workflow

    descriptor = DWTDRLBP(wavelet, grid, chroma, REENCODED if reencode else None).fit()
    result = workflow.fit(
        data, descriptor, SpliceClassifier(scaling=scaling, search=search), out, strict
    )
    line = "Wrote {model}, from {tampered} tampered and {authentic} authentic images".format(
        **result
    )
    show(result, json, [line])
    finish(result["excluded"])


@app.command()
def predict(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: Annotated[str, Option(metavar="FILE", help="From `mfcn drlbp fit`.")],
    json: options.Json = False,
) -> None:
    """Give each image's probability of a splice."""
    from mfcn_jax.workflows import drlbp as workflow

    results = workflow.predict(paths, model)
    name_unchecked(results, "--json")
    show_photos(results, "probability", json)
