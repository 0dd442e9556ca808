"""The compact encoder: ResNet-18 to its third stage, between a noise stem and a feature pyramid."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mfcn_jax.models.layers import ConvNorm, random_kernel
from mfcn_jax.ops.resampling import max_pool, repeat_pixels


class Residual(nnx.Module):
    """ResNet's basic block (He et al., 2016)."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, rng: np.random.Generator | None
    ) -> None:
        self.first = ConvNorm(inputs, outputs, 3, rng, stride)
        self.second = ConvNorm(outputs, outputs, 3, rng)
        self.shortcut = ConvNorm(inputs, outputs, 1, rng, stride) if stride > 1 else None

    def __call__(self, x: Array) -> Array:
        shortcut = x if self.shortcut is None else self.shortcut(x)
        return nnx.relu(self.second(nnx.relu(self.first(x))) + shortcut)


def noise_residual(x: Array) -> Array:
    """Each pixel less the mean of its four neighbours, amplified and softly clipped to -1..1."""
    p = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    around = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:]
    return nnx.soft_sign(8 * x - 2 * around)


class Compact(nnx.Module):
    """Returns one map of 32 channels at stride 4."""

    stride = 4
    channels = (32,)

    def __init__(self, rng: np.random.Generator | None) -> None:
        self.stem = ConvNorm(3, 64, 7, rng, 2)
        # ImageNet teaches a network to ignore the faint traces that a paste leaves.
        self.noise = nnx.List([ConvNorm(3, 16, 3, rng, 2), ConvNorm(16, 64, 3, rng, 2)])
        self.noise[1].scale = nnx.Param(np.full(64, 0.1, np.float32))
        self.stages = nnx.List(
            nnx.List([Residual(inputs, outputs, stride, rng), Residual(outputs, outputs, 1, rng)])
            for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2)]
        )
        self.context = nnx.List([Residual(256, 128, 2, rng), Residual(128, 128, 1, rng)])
        self.whole = nnx.Param(random_kernel(rng, (128, 128), 0.1))
        widths = [(256, 128, 64), (128, 64, 32), (64, 32, 32)]
        self.lateral = nnx.List(ConvNorm(skip, width, 1, rng) for skip, width, _ in widths)
        self.merge = nnx.List(ConvNorm(width, outputs, 3, rng) for _, width, outputs in widths)

    def __call__(self, x: Array) -> list[Array]:
        noise = self.noise[1](nnx.relu(self.noise[0](noise_residual(x))))
        x = nnx.relu(max_pool(self.stem(x), 3)) + noise
        skips = []
        for first, second in self.stages:
            x = second(first(x))
            skips.append(x)
        x = self.context[0](x)
        x = self.context[1](x + x.mean((1, 2), keepdims=True) @ self.whole[...].astype(x.dtype))
        for skip, lateral, merge in zip(reversed(skips), self.lateral, self.merge, strict=True):
            x = nnx.relu(merge(nnx.relu(lateral(skip) + repeat_pixels(x))))
        return [x]
