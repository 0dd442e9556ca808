"""Timing a sweep, with each part of each case in a new process."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from mfcn_jax.bench import parts
from mfcn_jax.bench.baseline import FORMAT
from mfcn_jax.bench.case import Case, Result
from mfcn_jax.bench.machine import stamp
from mfcn_jax.bench.worker import Worker
from mfcn_jax.errors import InputError
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import notice
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.recipe_file import flatten

T = TypeVar("T")
OUT_OF_MEMORY = "out of memory"
_PASSES = {"train": 3, "inference": 1}  # A backward pass costs two forward passes.
_RECIPES = {"vgg16": "mfcn", "tiny": "tiny", "compact": "compact"}


def _apart(function: Callable[..., T], *arguments: object) -> T:
    with contextlib.closing(Worker()) as worker:
        return worker.call(function, *arguments)


def usual_recipe(encoder: str) -> str:
    """The name of the built-in recipe that suits an encoder."""
    return "dinov2" if encoder.startswith("dinov2") else _RECIPES.get(encoder, "compact")


def recipe_for_model(
    model: str, encoder: str | None, name: str | None, settings: Sequence[str]
) -> Recipe:
    """The recipe `name`, if it fits the model; by default, the usual one for its encoder."""
    fixed = _apart(parts.architecture, model, encoder)
    if name:
        recipe = Recipe.load(name, settings)
    else:
        own = [f"{key}={str(v).lower() if key == 'edge' else v}" for key, v in fixed.items()]
        recipe = Recipe.load(usual_recipe(fixed["encoder"]), [*own, "start=random", *settings])
    for key, value in fixed.items():
        if getattr(recipe, key) != value:
            raise InputError(f"{model} has {key} {value}, and the recipe {getattr(recipe, key)}")
    return recipe


def sweep(
    first: Case, sizes: Sequence[tuple[int, int]], batches: Sequence[int], precisions: Sequence[str]
) -> list[Case]:
    """`first` at every combination. Each of several cases gets its own folder for traces."""
    recipe, cases = first.recipe, []
    for size, batch, precision in itertools.product(
        sizes or [first.size], batches or [recipe.batch_size], precisions or [recipe.precision]
    ):
        changed = dataclasses.replace(recipe, batch_size=batch, precision=precision)  # type: ignore[arg-type]
        cases.append(dataclasses.replace(first, size=size, recipe=changed))
    if first.profile and len(cases) > 1:
        return [dataclasses.replace(case, profile=first.profile / case.name) for case in cases]
    return cases


def results(cases: Sequence[Case], only: Sequence[str]) -> Iterator[Result]:
    """Each case's result, as it ends. A part that runs out of memory has `error` and no speed."""
    device, automatic = _apart(parts.machine)
    if {"train", "inference", "pipeline"} & set(only):
        for case in cases:
            case.recipe.check_devices(device["count"])
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            result: Result = {"format": FORMAT, **stamp()}
            for part in only:
                notice(f"Timing {part} at {case.name}")
                result |= _part(part, case, Path(scratch), result.get("peak_memory_bytes", 0))
            if _PASSES.keys() & only:
                result |= _apart(parts.costs, case)
            for part, passes in _PASSES.items():
                if speed := result.get(part, {}).get("images_per_second"):
                    result[part]["flop_per_second"] = passes * result["flop_per_image"] * speed
            yield result | {
                "settings": _settings(case, automatic),
                "device": device,
                "versions": versions("jaxlib", "optax", "grain"),
            }


def _part(part: str, case: Case, scratch: Path, peak: int) -> Result:
    try:
        found = _apart(parts.measure, part, case, scratch)
    except MemoryError:
        return {part: {"images_per_second": None, "error": OUT_OF_MEMORY}}
    if "peak_memory_bytes" in found:
        found["peak_memory_bytes"] = max(peak, found["peak_memory_bytes"])
    return found


def _settings(case: Case, automatic: str) -> Result:
    recipe = case.recipe
    return {
        "encoder": recipe.encoder,
        "recipe": flatten(recipe),
        "size": case.size,
        "batch_size": recipe.batch_size,
        "precision": automatic if recipe.precision == "auto" else recipe.precision,
        "data": case.data,
        "model": case.model,
        "window_seconds": case.seconds,
        "warm_up_calls": 2,
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
    }
