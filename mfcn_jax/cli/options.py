"""The options that several commands share."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Strict = Annotated[bool, Option("--strict", help="Make any file that is left out an error.")]
Data = Annotated[str, Option(metavar="PATH", help="A dataset's folder, or a manifest.")]
Datasets = Annotated[
    list[str], Option(metavar="PATH", help="A dataset's folder, or a manifest. May be repeated.")
]
Model = Annotated[
    str | None,
    Option(metavar="M", help="A model file or a run folder.", show_default="the shipped model"),
]
Method = Annotated[str, Option(metavar="surface|edge-enhanced", help="Which map to use.")]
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
