"""The compact encoder: ResNet-18 to its third stage, with forensic inputs and a feature pyramid."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mfcn_jax.kernels.resampling import repeat_pixels
from mfcn_jax.models.copy_move import MEASURES, features_at_matches, find_matches
from mfcn_jax.models.initialization import normal
from mfcn_jax.models.layers import ConvNorm, MaxPool, without_gradient
from mfcn_jax.models.published import Published, Reader, conv_kernel

# The weights of luma, times ImageNet's deviations: from normalised RGB to grey levels of 0..255.
GREY = np.array([17.5, 33.5, 6.5], np.float32)

STEM_WIDTH, NOISE_WIDTH, CONTEXT_WIDTH = 64, 16, 128
STAGE_WIDTHS = (64, 128, 256)  # ResNet-18's, at strides 4, 8 and 16.
PYRAMID_WIDTHS = (64, 32, 32)  # What the pyramid passes on from strides 16, 8 and 4.
# The forensic inputs start faint, so that they do not drown the pretrained features.
FAINT = 0.2


class Residual(nnx.Module):
    """ResNet's basic block (He et al., 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.first = ConvNorm(inputs, outputs, 3, stride, rngs=rngs)
        self.second = ConvNorm(outputs, outputs, 3, rngs=rngs)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride, rngs=rngs) if stride > 1 else None

    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 k"]:
        shortcut = x if self.shortcut is None else self.shortcut(x)
        return nnx.relu(self.second(nnx.relu(self.first(x))) + shortcut)


def _stage(inputs: int, outputs: int, stride: int, rngs: nnx.Rngs) -> nnx.List[Residual]:
    first = Residual(inputs, outputs, stride, rngs=rngs)
    return nnx.List([first, Residual(outputs, outputs, 1, rngs=rngs)])


def noise_residual(x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
    """Each pixel less the mean of its four neighbours, amplified and softly clipped to -1..1."""
    p = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    around = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:]
    return nnx.soft_sign(8 * x - 2 * around)


class Compact(nnx.Module):
    """Returns one map of 32 channels at stride 4.

    ImageNet teaches a network to ignore the faint traces that pasting leaves, so two more inputs
    join ResNet's stem: the noise residual, and how well each place matches another in the image.
    """

    stride = 4
    channels = PYRAMID_WIDTHS[-1:]
    multiple = 32  # The stride of the context stage.
    stored_names: ClassVar = {"match_stem": "likeness", "global_context.kernel": "whole"}

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.stem, self.pool = ConvNorm(3, STEM_WIDTH, 7, 2, rngs=rngs), MaxPool(3)
        self.noise = nnx.List(
            [
                ConvNorm(3, NOISE_WIDTH, 3, 2, rngs=rngs),
                ConvNorm(NOISE_WIDTH, STEM_WIDTH, 3, 2, scale=FAINT, rngs=rngs),
            ]
        )
        self.match_stem = ConvNorm(MEASURES, STEM_WIDTH, 1, scale=FAINT, rngs=rngs)

        stages = zip((STEM_WIDTH, *STAGE_WIDTHS), STAGE_WIDTHS, (1, 2, 2), strict=False)
        self.stages = nnx.List(_stage(*stage, rngs) for stage in stages)
        self.context = _stage(STAGE_WIDTHS[-1], CONTEXT_WIDTH, 2, rngs)
        self.global_context = nnx.Linear(
            CONTEXT_WIDTH, CONTEXT_WIDTH, use_bias=False, kernel_init=normal(0.1), rngs=rngs
        )

        from_above = (CONTEXT_WIDTH, *PYRAMID_WIDTHS[:-1])
        laterals = zip(reversed(STAGE_WIDTHS), from_above, strict=True)
        self.lateral = nnx.List(ConvNorm(*widths, 1, rngs=rngs) for widths in laterals)
        merges = zip(from_above, PYRAMID_WIDTHS, strict=True)
        self.merge = nnx.List(ConvNorm(*widths, 3, rngs=rngs) for widths in merges)
        self.gate = ConvNorm(MEASURES, PYRAMID_WIDTHS[0], 1, rngs=rngs)
        self.contrast = ConvNorm(PYRAMID_WIDTHS[0], PYRAMID_WIDTHS[0], 1, rngs=rngs)

    def __call__(self, images: Float[Array, "n h w 3"]) -> list[Float[Array, "n h/4 w/4 32"]]:
        red, green, blue = jnp.unstack(images * GREY.reshape(1, 1, 1, 3), axis=3)
        mismatch, offsets = find_matches(red + green + blue)
        noise = self.noise[1](nnx.relu(self.noise[0](noise_residual(images))))
        # The pretrained stem needs no training, and its gradient would take a fifth of a step.
        x = nnx.relu(self.pool(without_gradient(self.stem)(images)))
        x += noise + self.match_stem(mismatch)

        bottom_up = []
        for first, second in self.stages:
            x = second(first(x))
            bottom_up.append(x)
        stride4, stride8, stride16 = bottom_up
        x = self.context[0](x)
        x = self.context[1](x + self.global_context(x.mean((1, 2), keepdims=True)))

        x = self._merge(0, stride16, repeat_pixels(x))
        # A copy and its source match each other equally well. To tell which is which, the network
        # gets the difference between their features, where the match is good.
        x = repeat_pixels(x)
        gate = nnx.sigmoid(self.gate(mismatch[:, 1::2, 1::2]))
        x += gate * self.contrast(x - features_at_matches(x, offsets, stride=8))
        x = self._merge(1, stride8, x)
        return [self._merge(2, stride4, repeat_pixels(x))]

    def _merge(
        self, level: int, lateral: Float[Array, "n h w b"], top_down: Float[Array, "n h w c"]
    ) -> Float[Array, "n h w k"]:
        """One level of the feature pyramid (Lin et al., 2017)."""
        return nnx.relu(self.merge[level](nnx.relu(self.lateral[level](lateral) + top_down)))

    def published_weights(self, read: Reader) -> Published:
        """The stem and the three stages, from timm's ResNet-18."""
        layers = [(self.stem, "conv1", "bn1")]
        for i, stage in enumerate(self.stages, 1):
            for j, block in enumerate(stage):
                at = f"layer{i}.{j}"
                layers += [(block.first, f"{at}.conv1", f"{at}.bn1")]
                layers += [(block.second, f"{at}.conv2", f"{at}.bn2")]
                if block.shortcut is not None:
                    layers += [(block.shortcut, f"{at}.downsample.0", f"{at}.downsample.1")]
        for layer, conv, norm in layers:
            yield layer.conv.kernel, conv_kernel(read(f"{conv}.weight"))
            yield layer.norm.scale, read(f"{norm}.weight")
            yield layer.norm.bias, read(f"{norm}.bias")
            yield layer.norm.mean, read(f"{norm}.running_mean")
            yield layer.norm.var, read(f"{norm}.running_var")
