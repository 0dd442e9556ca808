"""The built-in encoders, and how an encoder is named, found and built."""

import dataclasses
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from flax import nnx

from mfcn_jax.errors import InputError, unknown
from mfcn_jax.models import dinov2
from mfcn_jax.models.compact import Compact
from mfcn_jax.models.initialization import build_with_numpy
from mfcn_jax.models.vgg import VGG

Builder = Callable[..., nnx.Module]  # A class, or anything else to call with `rngs=...`.
EncoderSpec = str | Builder  # A string is a built-in name or "package.module:Class".


@dataclasses.dataclass(frozen=True)
class BuiltIn:
    """`repository` holds the pretrained weights on Hugging Face, and is empty if there are none."""

    build: Builder
    repository: str = ""


# Model files name their architecture by these keys. What a key computes must never change.
BUILT_IN = {
    "vgg16": BuiltIn(VGG, "timm/vgg16.tv_in1k"),
    "compact": BuiltIn(Compact, "timm/resnet18.tv_in1k"),
    "tiny": BuiltIn(partial(VGG, width=8, hidden=32)),
    "dinov2-small": BuiltIn(partial(dinov2.DINOv2, dinov2.SMALL), "facebook/dinov2-small"),
    "dinov2-base": BuiltIn(partial(dinov2.DINOv2, dinov2.BASE), "facebook/dinov2-base"),
    "dinov2-large": BuiltIn(partial(dinov2.DINOv2, dinov2.LARGE), "facebook/dinov2-large"),
}


def name_of(encoder: EncoderSpec) -> str:
    """What files call this encoder: a built-in name or "package.module:Class". Imports nothing."""
    if isinstance(encoder, str):
        if encoder not in BUILT_IN and ":" not in encoder:
            nearest = unknown("encoder", encoder, BUILT_IN)
            raise InputError(f"{nearest}, and one of your own is written package.module:Class")
        return encoder
    if isinstance(encoder, nnx.Module):
        raise InputError(f"give the class {type(encoder).__name__} as the encoder, not an instance")
    for name, built_in in BUILT_IN.items():
        if encoder is built_in.build:
            return name
    encoder = _unwrapped(encoder)
    if not callable(encoder) or not hasattr(encoder, "__qualname__"):
        raise InputError(f"an encoder is a name or a Flax NNX class, not {encoder!r}")
    return f"{encoder.__module__}:{encoder.__qualname__}"


def same_encoder(first: str, second: str) -> bool:
    """Whether two names mean one encoder. A class may have moved, as from a script to a module."""
    if first in BUILT_IN or second in BUILT_IN:
        return first == second
    return re.split("[:.]", first)[-1] == re.split("[:.]", second)[-1]


def resolve(name: str) -> Builder:
    """The class for a built-in name, or for "package.module:Class", which this imports.

    The module may also lie in the working folder. Importing runs code, so `name` must come from
    the caller, and never from a stored file.
    """
    if name_of(name) in BUILT_IN:
        return BUILT_IN[name].build
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise InputError(f"the encoder {name!r} is not of the form package.module:Class")
    sys.path.append(folder := os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:  # The module's own code may raise anything.
        raise InputError(f"the encoder {name} cannot be imported: {describe(error)}") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    if not callable(found) or isinstance(found, nnx.Module):
        raise InputError(f"the encoder {name} is a {type(found).__name__}, not a class")
    return found


def build(encoder: EncoderSpec, lora: int, generator: np.random.Generator | None) -> nnx.Module:
    """A new encoder with weights from `generator`, or with arbitrary ones without it."""
    name = name_of(encoder)
    builder = resolve(encoder) if isinstance(encoder, str) else encoder
    if isinstance(lora, bool) or not isinstance(lora, int) or lora < 0:
        raise InputError(f"lora is a rank, or 0 for none, not {lora!r}")
    if lora:
        inner = _unwrapped(builder)  # NNX's metaclass hides a class's own signature.
        arguments = inspect.signature(
            inner.__init__ if inspect.isclass(inner) else inner
        ).parameters
        if "lora" not in arguments and all(a.kind != a.VAR_KEYWORD for a in arguments.values()):
            raise InputError(f"the encoder {name} has no LoRA: it takes no argument `lora`")
        builder = partial(builder, lora=lora)
    if name in BUILT_IN:
        return build_with_numpy(builder, generator)
    seed = 0 if generator is None else int(generator.integers(2**31))
    try:
        module = builder(rngs=nnx.Rngs(seed))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"{name}(rngs=...) cannot be built: {describe(error)}") from error
    if not isinstance(module, nnx.Module):
        raise InputError(f"the encoder {name} is a {type(module).__name__}, not an nnx.Module")
    for _, layer in nnx.iter_modules(module):  # Flax's attention starts in neither mode.
        if getattr(layer, "deterministic", False) is None:
            layer.deterministic = False  # type: ignore[attr-defined]
    return module


def _unwrapped(builder: Builder) -> Builder:
    return _unwrapped(builder.func) if isinstance(builder, partial) else builder


def describe(error: Exception) -> str:
    """An error from a user's code, for quoting in one of ours."""
    return f"{type(error).__name__}: {error}"
