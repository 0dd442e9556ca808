"""VGG-16 as a fully convolutional encoder, with batch norm after each convolution."""

import numpy as np
from flax import nnx
from jax import Array

from mfcn_jax.kernels.resampling import max_pool
from mfcn_jax.models.layers import ConvNorm

_DEPTHS = (2, 2, 3, 3, 3)


class VGG(nnx.Module):
    """Returns fc7, pool4 and pool3, at strides 32, 16 and 8. `width` is 64 in the paper."""

    stride = 8

    def __init__(
        self, rng: np.random.Generator | None, width: int = 64, hidden: int = 4096
    ) -> None:
        widths = [width * factor for factor in (1, 2, 4, 8, 8)]
        self.stages: nnx.List[nnx.List[ConvNorm]] = nnx.List()
        for inputs, outputs, depth in zip([3, *widths], widths, _DEPTHS, strict=False):
            layers = [ConvNorm(outputs if i else inputs, outputs, 3, rng) for i in range(depth)]
            self.stages.append(nnx.List(layers))
        self.fc6 = ConvNorm(widths[-1], hidden, 7, rng)
        self.fc7 = ConvNorm(hidden, hidden, 1, rng)
        self.channels = (hidden, widths[3], widths[2])

    def __call__(self, x: Array) -> list[Array]:
        pools = []
        for *first, last in self.stages:
            for layer in first:
                x = nnx.relu(layer(x))
            x = nnx.relu(max_pool(last(x), 2))  # The two commute, and this order is cheaper.
            pools.append(x)
        return [nnx.relu(self.fc7(nnx.relu(self.fc6(x)))), pools[3], pools[2]]
