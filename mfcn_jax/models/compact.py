"""The compact encoder: ResNet-18 to its third stage, between forensic stems and a pyramid."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mfcn_jax.kernels.resampling import max_pool, repeat_pixels
from mfcn_jax.models.copy_move import MEASURES, at_twins, find_twins
from mfcn_jax.models.layers import ConvNorm, random_kernel

GREY = np.array([17.5, 33.5, 6.5], np.float32)  # Luma's weights, back in levels of 0..255.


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
        self.likeness = ConvNorm(MEASURES, 64, 1, rng)
        for layer in self.noise[1], self.likeness:  # Quiet at first, to spare what was learnt.
            layer.scale = nnx.Param(np.full(64, 0.2, np.float32))
        self.stages = nnx.List(
            nnx.List([Residual(inputs, outputs, stride, rng), Residual(outputs, outputs, 1, rng)])
            for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2)]
        )
        self.context = nnx.List([Residual(256, 128, 2, rng), Residual(128, 128, 1, rng)])
        self.whole = nnx.Param(random_kernel(rng, (128, 128), 0.1))
        widths = [(256, 128, 64), (128, 64, 32), (64, 32, 32)]
        self.lateral = nnx.List(ConvNorm(skip, width, 1, rng) for skip, width, _ in widths)
        self.merge = nnx.List(ConvNorm(width, outputs, 3, rng) for _, width, outputs in widths)
        self.gate, self.contrast = ConvNorm(MEASURES, 64, 1, rng), ConvNorm(64, 64, 1, rng)

    def __call__(self, x: Array) -> list[Array]:
        red, green, blue = jnp.unstack(x.astype(jnp.float32) * GREY, axis=3)
        measures, moves = find_twins(red + green + blue)
        measures = measures.astype(x.dtype)
        noise = self.noise[1](nnx.relu(self.noise[0](noise_residual(x))))
        # ImageNet's first filters need no tuning, and their gradient would take a fifth of a step.
        x = jax.lax.stop_gradient(nnx.relu(max_pool(self.stem(x), 3)))
        x += noise + self.likeness(measures)
        skips = []
        for first, second in self.stages:
            x = second(first(x))
            skips.append(x)
        x = self.context[0](x)
        x = self.context[1](x + x.mean((1, 2), keepdims=True) @ self.whole[...].astype(x.dtype))
        for level, (lateral, merge) in enumerate(zip(self.lateral, self.merge, strict=True)):
            x = repeat_pixels(x)
            if level == 1:  # Of two twins, the copy is the one that looks more pasted.
                gate = nnx.sigmoid(self.gate(measures[:, 1::2, 1::2]))
                x += gate * self.contrast(x - at_twins(x, moves, 8))
            x = nnx.relu(merge(nnx.relu(lateral(skips.pop()) + x)))
        return [x]
