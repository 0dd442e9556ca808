"""Small blocks of stock Flax layers, which the convolutional encoders are made of."""

from typing import ClassVar, TypeVar

import jax
from flax import nnx
from jaxtyping import Array, Float

from mfcn_jax.models.initialization import constant, normal

M = TypeVar("M", bound=nnx.Module)


class ConvNorm(nnx.Module):
    """A zero-padded convolution and its batch norm, whose scale starts at `scale`."""

    stored_names: ClassVar = {
        "conv.kernel": "kernel",
        "norm.scale": "scale",
        "norm.bias": "offset",
        "norm.mean": "mean",
        "norm.var": "variance",
    }

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        *,
        scale: float = 1,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (size, size),
            stride,
            padding=size // 2,
            use_bias=False,
            kernel_init=normal(2),
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(
            outputs, momentum=0.9, scale_init=constant(scale), bias_init=constant(0), rngs=rngs
        )

    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 k"]:
        return self.norm(self.conv(x))


class MaxPool(nnx.Module):
    """Halves height and width by the maximum of `size` x `size` windows, as PyTorch pads them."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
        padding = (self.size - 1) // 2
        return nnx.max_pool(x, (self.size, self.size), (2, 2), [(padding, padding)] * 2)


def without_gradient(module: M) -> M:
    """A view of `module` whose parameters get no gradient. Its statistics still update."""
    graph, parameters, rest = nnx.split(module, nnx.Param, ...)  # type: ignore[misc]
    return nnx.merge(graph, jax.lax.stop_gradient(parameters), rest)
