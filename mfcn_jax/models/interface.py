"""What a network needs of its encoder, and the checks that say how one falls short."""

import dataclasses
import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from mfcn_jax.errors import InputError
from mfcn_jax.models.encoders import describe

_TRIAL_SIDE = 224


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The feature maps that an encoder says it returns.

    Attributes:
        channels: of each map, from coarse to fine. Each is twice as fine as the one before.
        stride: pixels along the side of one cell of the last map.
        multiple: what the height and the width of its input must be multiples of.
    """

    channels: tuple[int, ...]
    stride: int
    multiple: int

    @classmethod
    def of(cls, encoder: nnx.Module, name: str) -> "Geometry":
        channels, stride = getattr(encoder, "channels", None), getattr(encoder, "stride", None)
        if not (isinstance(channels, Sequence) and channels and all(map(_is_count, channels))):
            raise InputError(
                f"the encoder {name} must state `channels`, a tuple with the channels of each map "
                f"that it returns; it has {channels!r}"
            )
        if stride is None or not _is_count(stride):
            raise InputError(
                f"the encoder {name} must state `stride`, that of its last map as a whole number; "
                f"it has {stride!r}"
            )
        coarsest = int(stride) * 2 ** (len(channels) - 1)
        multiple = getattr(encoder, "multiple", coarsest)
        if not _is_count(multiple) or multiple % coarsest:
            raise InputError(
                f"the encoder {name} states `multiple` = {multiple!r}, which is no multiple of "
                f"{coarsest}, the stride of its first map"
            )
        return cls(tuple(map(int, channels)), int(stride), int(multiple))

    def check(self, name: str, shape: Sequence[int], maps: object) -> None:
        """Refuse `maps` unless they are what was promised for images of this shape."""
        if not isinstance(maps, list | tuple) or not all(hasattr(m, "shape") for m in maps):
            found = "one array" if hasattr(maps, "shape") else f"a {type(maps).__name__}"
            raise InputError(f"the encoder {name} must return a list of arrays, not {found}")
        count, height, width, _ = shape
        strides = [self.stride * 2**level for level in reversed(range(len(self.channels)))]
        expected = [
            (count, height // stride, width // stride, channels)
            for stride, channels in zip(strides, self.channels, strict=True)
        ]
        if (shapes := [m.shape for m in maps]) != expected:
            raise InputError(
                f"for images of {tuple(shape)} the encoder {name} returns maps of {shapes}, but "
                f"its `channels` and `stride` promise {expected}, from coarse to fine"
            )

    def try_out(self, encoder: nnx.Module, name: str) -> None:
        """Trace the encoder on oblong images, so that a fault shows before any work is done."""
        height = -(-_TRIAL_SIDE // self.multiple) * self.multiple
        images = jax.ShapeDtypeStruct((2, height, height + self.multiple, 3), jnp.float32)
        graph, state = nnx.split(encoder)
        try:
            maps = jax.eval_shape(lambda s, x: nnx.merge(graph, s, copy=True)(x), state, images)
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"the encoder {name} fails on images of {images.shape}: {describe(error)}. It must "
                f"take images alone, of any height and width that {self.multiple} divides; state "
                "`multiple` if it needs more"
            ) from error
        self.check(name, images.shape, maps)


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


@dataclasses.dataclass(frozen=True)
class Trainable:
    """An NNX filter for a network: the branches' parameters, and those that the encoder names."""

    in_encoder: nnx.filterlib.Predicate

    @classmethod
    def of(cls, encoder: nnx.Module) -> "Trainable":
        return cls(nnx.filterlib.to_predicate(getattr(encoder, "trainable", nnx.Param)))

    def __call__(self, path: tuple, value: object) -> bool:
        if not isinstance(value, nnx.Param):
            return False
        return path[0] != "encoder" or self.in_encoder(path[1:], value)


def check_trainable(encoder: nnx.Module, name: str) -> None:
    """Refuse a `trainable` that is no filter, or that freezes the whole encoder by mistake."""
    stated = getattr(encoder, "trainable", True)
    if isinstance(stated, bool):
        return
    try:
        chosen = nnx.to_flat_state(nnx.state(encoder, nnx.All(nnx.Param, stated)))
    except Exception as error:  # A filter may be any function of the user's.
        raise InputError(
            f"`trainable` of the encoder {name} is no NNX filter: {describe(error)}"
        ) from error
    if not len(chosen):
        raise InputError(
            f"`trainable` of the encoder {name} selects no parameter: {stated!r}. "
            "To train only the branches, set it to False"
        )
