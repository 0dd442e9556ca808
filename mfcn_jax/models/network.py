"""The network of Salloum, Ren and Kuo (2018): an encoder under a surface and an edge branch."""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from mfcn_jax.errors import unknown
from mfcn_jax.kernels.convolution import convolve
from mfcn_jax.kernels.resampling import bilinear_kernel, upsample
from mfcn_jax.models.compact import Compact
from mfcn_jax.models.layers import ConvNorm, random_kernel
from mfcn_jax.models.vgg import VGG

ENCODERS: dict[str, Callable[..., VGG | Compact]] = {
    "vgg16": VGG,
    "compact": Compact,
    "tiny": partial(VGG, width=8, hidden=32),
}
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class Branch(nnx.Module):
    """FCN's head: two-class scores of each map, coarse to fine, joined by learned upsampling."""

    def __init__(
        self, channels: Sequence[int], stride: int, rng: np.random.Generator | None
    ) -> None:
        self.scores = nnx.List(nnx.Param(random_kernel(rng, (1, 1, c, 2), 0.01)) for c in channels)
        self.biases = nnx.List(nnx.Param(np.zeros(2, np.float32)) for _ in channels)
        factors = [2] * (len(channels) - 1) + [stride]
        self.upsamplers = nnx.List(nnx.Param(bilinear_kernel(factor, 2)) for factor in factors)

    def __call__(self, features: Sequence[Array]) -> Array:
        *kernels, last = (kernel[...] for kernel in self.upsamplers)
        # A softmax of two scores is the sigmoid of their difference, so upsample only that.
        kernels.append(last[..., 1:] - last[..., :1])
        x = jnp.zeros(())
        for feature, score, bias, up in zip(
            features, self.scores, self.biases, kernels, strict=True
        ):
            x = upsample(x + convolve(feature, score[...]).astype(jnp.float32) + bias[...], up)
        return x[..., 0]


class MFCN(nnx.Module):
    """The multi-task fully convolutional network, or SFCN with `edge=False`.

    Args:
        encoder: "vgg16" (the paper's), "compact" or "tiny".
        edge: whether the edge branch stands beside the surface branch.
        seed: of the random weights. None leaves zeros, for weights that are about to be loaded.
    """

    def __init__(self, encoder: str = "vgg16", *, edge: bool = True, seed: int | None = 0) -> None:
        if encoder not in ENCODERS:
            raise unknown("encoder", encoder, ENCODERS)
        rng = None if seed is None else np.random.default_rng(seed)
        self.encoder_name = encoder
        self.mean, self.std = IMAGENET_MEAN, IMAGENET_STD
        self.encoder = ENCODERS[encoder](rng)
        self.branches = nnx.List(
            Branch(self.encoder.channels, self.encoder.stride, rng) for _ in range(1 + edge)
        )

    def __call__(self, images: Array, dtype: DTypeLike = jnp.float32) -> Array:
        """RGB (N, H, W, 3) in 0..255, of any size, to float32 logits (N, branches, H, W).

        The surface comes first. The encoder computes in `dtype`.
        """
        _, height, width, _ = images.shape
        x = (jnp.asarray(images, jnp.float32) - jnp.array(self.mean)) / jnp.array(self.std)
        x = jnp.pad(x.astype(dtype), [(0, 0), (0, -height % 32), (0, -width % 32), (0, 0)])
        features = self.encoder(x)
        return jnp.stack([branch(features) for branch in self.branches], 1)[..., :height, :width]

    def fold(self, for_cpu: bool) -> None:
        """Fold every batch norm into its convolution, for inference."""
        for _, layer in nnx.iter_modules(self):
            if isinstance(layer, ConvNorm):
                layer.fold(for_cpu)
