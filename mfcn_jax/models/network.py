"""The network of Salloum, Ren and Kuo (2018): an encoder under a surface and an edge branch."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from mfcn_jax.kernels.resampling import bilinear_kernel, upsample
from mfcn_jax.models import encoders
from mfcn_jax.models.initialization import normal
from mfcn_jax.models.interface import Geometry, Trainable, check_trainable
from mfcn_jax.models.precision import computing_in

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
CLASSES = 2  # Authentic, and spliced or edge.


class Branch(nnx.Module):
    """FCN's head (Long et al., 2015): class scores of each map, joined by learned upsampling."""

    def __init__(self, geometry: Geometry, generator: np.random.Generator | None) -> None:
        shapes = [(1, 1, channels, CLASSES) for channels in geometry.channels]
        self.scores = nnx.List(nnx.Param(normal(0.01)(generator, shape)) for shape in shapes)
        self.biases = nnx.List(nnx.Param(np.zeros(CLASSES, np.float32)) for _ in shapes)
        factors = [2] * (len(shapes) - 1) + [geometry.stride]
        self.upsamplers = nnx.List(nnx.Param(bilinear_kernel(f, CLASSES)) for f in factors)

    def __call__(self, maps: Sequence[Float[Array, "n _ _ _"]]) -> Float[Array, "n h w"]:
        *upsamplers, last = (kernel[...] for kernel in self.upsamplers)
        # A softmax of two scores is the sigmoid of their difference, so upsample only that.
        upsamplers.append(last[..., 1:] - last[..., :1])
        x = jnp.zeros((), jnp.float32)
        for features, kernel, bias, upsampler in zip(
            maps, self.scores, self.biases, upsamplers, strict=True
        ):
            cells = features.reshape(-1, features.shape[3])
            scores = (cells @ kernel[0, 0].astype(cells.dtype)).astype(jnp.float32) + bias[None]
            x = upsample(x + scores.reshape(*features.shape[:3], CLASSES), upsampler)
        return x[..., 0]


class MFCN(nnx.Module):
    """The multi-task fully convolutional network, or SFCN with `edge=False`.

    The surface branch marks spliced pixels, and the edge branch their outline.

    Args:
        encoder: a built-in name, such as "vgg16" (the paper's), "compact" or "dinov2-small"; or a
            Flax NNX class of your own, or its "package.module:Class". See `docs/networks.md`.
        edge: whether the edge branch stands beside the surface branch.
        seed: of the random weights. None is quicker, for weights that are about to be loaded.
        lora: the rank of the encoder's LoRA adapters, or 0 for none.
    """

    def __init__(
        self,
        encoder: encoders.EncoderSpec = "vgg16",
        *,
        edge: bool = True,
        seed: int | None = 0,
        lora: int = 0,
    ) -> None:
        generator = None if seed is None else np.random.default_rng(seed)
        self.encoder_name, self.lora = encoders.name_of(encoder), lora
        self.mean: tuple[float, ...] = IMAGENET_MEAN
        self.std: tuple[float, ...] = IMAGENET_STD
        self.encoder = encoders.build(encoder, lora, generator)
        self.geometry = Geometry.of(self.encoder, self.encoder_name)
        if self.encoder_name not in encoders.BUILT_IN:
            check_trainable(self.encoder, self.encoder_name)
            self.geometry.try_out(self.encoder, self.encoder_name)
        self.branches = nnx.List(Branch(self.geometry, generator) for _ in range(1 + edge))

    def __call__(
        self, images: Real[Array | np.ndarray, "n h w 3"], dtype: DTypeLike = jnp.float32
    ) -> Float[Array, "n branches h w"]:
        """RGB in 0..255, of any size, to float32 logits: the surface's, then the edge's.

        The encoder gets float32 images, and its layers compute in `dtype`.
        """
        _, height, width, _ = images.shape
        mean, std = (np.array(v, np.float32).reshape(1, 1, 1, 3) for v in (self.mean, self.std))
        x = (jnp.asarray(images, jnp.float32) - mean) / std
        x = jnp.pad(x, [(0, 0), (0, -height % self.multiple), (0, -width % self.multiple), (0, 0)])
        with computing_in(dtype, self.encoder) as encoder:
            maps = encoder(x)  # type: ignore[operator]
        self.geometry.check(self.encoder_name, x.shape, maps)
        return jnp.stack([branch(maps) for branch in self.branches], 1)[..., :height, :width]

    @property
    def edge(self) -> bool:
        """Whether there is an edge branch."""
        return len(self.branches) == 2

    @property
    def stride(self) -> int:
        """Pixels along the side of one cell of the encoder's finest map."""
        return self.geometry.stride

    @property
    def multiple(self) -> int:
        """Images are padded at the bottom and the right, to multiples of this."""
        return self.geometry.multiple

    @property
    def trainable(self) -> Trainable:
        """The NNX filter of the parameters that train."""
        return Trainable.of(self.encoder)
