"""`mfcn bench`."""

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Option

from mfcn_jax.cli import options
from mfcn_jax.cli.printing import show
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.storage import paths

_NETWORK_PARTS = {"train", "inference", "pipeline"}
_UNTIMED_KEYS = {
    *("steps", "imagenet_file", "weights", "class_weights", "float16_file", "log_every"),
    *("validation_share", "validate_every", "checkpoint_every", "keep_checkpoints"),
}


def bench(
    recipe: Annotated[
        str | None,
        Option(help="A built-in recipe or a TOML file.", show_default="compact, or the model's"),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="PART",
            help="Time only loader, train, inference, pipeline or locate. May be repeated.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(metavar="HxW", help="The images' size. May be repeated.", show_default="256x384"),
    ] = None,
    batch: Annotated[
        list[int] | None,
        Option(
            min=1, help="Images over all devices. May be repeated.", show_default="the recipe's"
        ),
    ] = None,
    precision: Annotated[
        list[str] | None,
        Option(metavar="auto|float32|bfloat16", help="What to compute in. May be repeated."),
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="A dataset for loader, pipeline and locate.")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="M", help="A model to time.", show_default="random weights"),
    ] = None,
    encoder: options.Encoder = None,
    seconds: Annotated[
        float, Option(min=0.01, max=3600, help="The shortest window of each timing.")
    ] = 5,
    repeats: Annotated[
        int, Option(min=1, max=1000, help="Parts of a window, for the quartiles.")
    ] = 7,
    settings: options.Settings = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write the JSON result, as each case ends.")
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="An earlier JSON result to compare with.")
    ] = None,
    profile: Annotated[
        Path | None, Option(metavar="DIR", help="Write traces for Perfetto.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Time the loader, training, inference and locate on this machine."""
    sizes = [_size(text) for text in size or ()]

    from mfcn_jax.bench import run, table
    from mfcn_jax.bench.baseline import FORMAT, compare, read_cases
    from mfcn_jax.bench.case import PARTS, Case
    from mfcn_jax.storage.folder import claim_file
    from mfcn_jax.storage.output import encode_json
    from mfcn_jax.training.recipe import Recipe
    from mfcn_jax.training.start import choose_encoder

    for part in only or ():
        if part not in PARTS:
            raise unknown("part", part, PARTS)
    parts = [part for part in PARTS if part in (only or PARTS)]
    asked = {"recipe": recipe, "set": settings, "only": parts, "size": sizes, "batch": batch}
    asked |= {"precision": precision, "data": data, "model": model, "encoder": encoder}
    _refuse_idle(asked | {"profile": profile}, parts)
    _refuse_idle_settings(settings or (), size=sizes, batch=batch, precision=precision)
    if model and _NETWORK_PARTS & set(parts):
        chosen = run.recipe_for_model(model, encoder, recipe, settings or ())
    else:
        chosen, _ = choose_encoder(Recipe.load(recipe or "compact", settings or ()), None)
    data = data and paths.absolute(paths.checked(data))
    first = Case(chosen, (256, 384), data, model, encoder, seconds, repeats, profile)
    cases = run.sweep(first, sizes, batch or (), precision or ())
    earlier = read_cases(paths.checked(baseline)) if baseline else None

    done: list[dict[str, object]] = []
    with contextlib.ExitStack() as stack:
        if out is not None:
            write = stack.enter_context(
                claim_file(out, "bench", asked | {"format": FORMAT}, _stored_options)
            )
        for result in run.results(cases, parts):
            result["options"] = asked
            done.append(result | {"baseline": compare(result, earlier)} if earlier else result)
            shared = {key: done[0][key] for key in ("format", "time", "commit")}
            whole = done[0] if len(cases) == 1 else shared | {"cases": done}
            if out is not None:
                write(encode_json(whole))
    show(whole, json, table.lines(done))


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", text.lower())):
        raise InputError(f"a size is written like 256x384, with sides up to 9999, not {text!r}")
    return int(sides[1]), int(sides[2])


def _refuse_idle(given: Mapping[str, object], parts: Collection[str]) -> None:
    """Refuse an option that none of the parts to be timed would use."""
    from_files = {"loader", "pipeline", "locate"}
    users = {
        "data": from_files,
        "size": {"train", "inference"} | (set() if given["data"] else from_files),
        "precision": _NETWORK_PARTS | {"locate"},
        "model": _NETWORK_PARTS | {"locate"},
        "profile": _NETWORK_PARTS,
    }
    for option, using in users.items():
        if given[option] and using.isdisjoint(parts):
            also = " on --data" if option == "size" else ""
            raise InputError(f"--{option} has no effect when timing only {', '.join(parts)}{also}")
    if given["encoder"] and not given["model"]:
        raise InputError("--encoder has no effect without --model; use --set encoder=NAME")


def _refuse_idle_settings(settings: Iterable[str], **swept: Collection[object] | None) -> None:
    """Refuse a value that is swept twice, and a `--set` that is overruled or bears on no speed."""
    for option, values in swept.items():
        if values and len(set(values)) < len(values):
            raise InputError(f"--{option} has the same value twice")
    for key in (text.partition("=")[0].strip() for text in settings):
        if key in _UNTIMED_KEYS:
            raise InputError(f"{key} has no effect on what mfcn bench times")
        if swept.get(option := "batch" if key == "batch_size" else key):
            raise InputError(f"--{option} and --set {key} both set {key}; give one")


def _stored_options(path: str) -> dict[str, object]:
    from mfcn_jax.bench.baseline import read_cases

    first = read_cases(path)[0]
    return {"format": first["format"], **first.get("options", {})}
