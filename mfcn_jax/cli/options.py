"""The options that several commands share.

A path is a `str`, never a `pathlib.Path`, which would turn `gs://bucket` into a local name.
"""

from typing import Annotated

from typer import Option
from typer.models import OptionInfo


def path(metavar: str, help: str) -> OptionInfo:
    """An option whose value is a local path or a URL."""
    return Option(metavar=metavar, help=help)


Out = Annotated[str, path("DIR", "The folder for the results.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Strict = Annotated[bool, Option("--strict", help="Make any file that is left out an error.")]
Data = Annotated[str, Option(metavar="PATH", help="A dataset's folder, or a manifest.")]
Datasets = Annotated[
    list[str], Option(metavar="PATH", help="A dataset's folder, or a manifest. May be repeated.")
]
Model = Annotated[
    str | None,
    Option(
        metavar="M",
        help="A model file, a run folder, RUN/checkpoints/STEP, or a file from `mfcn drlbp fit`.",
        show_default="the shipped model",
    ),
]
Encoder = Annotated[
    str | None,
    Option(metavar="MODULE:CLASS", help="Your own encoder, for a model that was trained with it."),
]
Precision = Annotated[
    str | None, Option(metavar="auto|float32|bfloat16", help="Of the network's arithmetic.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe. May be repeated."),
]
Perturb = Annotated[
    list[str] | None,
    Option(
        metavar="KIND=AMOUNT",
        help="jpeg=QUALITY, blur=SIGMA in pixels, or noise=SNR in dB. May be repeated.",
    ),
]
Objects = Annotated[
    str | None, Option(metavar="DIR", help="Label maps of the photos' objects, to cut them out.")
]
