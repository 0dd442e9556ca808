"""The layers that the encoders and the branches are made of."""

from typing import Any

import numpy as np
from flax import nnx
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from mfcn_jax.kernels.convolution import convolve, prepare_for_cpu
from mfcn_jax.kernels.normalization import EPSILON, batch_norm

CONVOLVED = "convolved"  # The name of what rematerialisation keeps.
_MOMENTUM = 0.1


def random_kernel(
    rng: np.random.Generator | None, shape: tuple[int, ...], gain: float
) -> np.ndarray:
    """Normal weights with variance gain / fan-in, or zeros without a generator.

    They are drawn on the host, because JAX would compile once for every shape.
    """
    if rng is None:
        return np.zeros(shape, np.float32)
    return rng.standard_normal(shape, np.float32) * np.float32(np.sqrt(gain / np.prod(shape[:-1])))


class ConvNorm(nnx.Module):
    """A convolution and its batch norm, which uses running statistics after `model.eval()`."""

    def __init__(
        self, inputs: int, outputs: int, taps: int, rng: np.random.Generator | None, stride: int = 1
    ) -> None:
        self.kernel: nnx.Param[Any] = nnx.Param(
            random_kernel(rng, (taps, taps, inputs, outputs), 2)
        )
        self.scale = nnx.Param(np.ones(outputs, np.float32))
        self.offset: nnx.Param[Any] = nnx.Param(np.zeros(outputs, np.float32))
        self.mean = nnx.BatchStat(np.zeros(outputs, np.float32))
        self.variance = nnx.BatchStat(np.ones(outputs, np.float32))
        self.stride = stride
        self.use_running_average = False
        self.folded = False

    def __call__(self, x: Array) -> Array:
        x = checkpoint_name(convolve(x, self.kernel.get_value(), self.stride), CONVOLVED)
        if self.folded:
            return x + self.offset[...].astype(x.dtype)
        if self.use_running_average:
            gain, offset = self._affine()
            return (x * gain + offset).astype(x.dtype)
        x, mean, variance = batch_norm(x, self.scale[...], self.offset[...])
        for running, seen in (self.mean, mean), (self.variance, variance):
            running.set_value(running[...] + _MOMENTUM * (seen - running[...]))
        return x

    def fold(self, for_cpu: bool) -> None:
        """Move the batch norm into the kernel. After this the layer only serves inference."""
        gain, offset = self._affine()
        kernel = self.kernel[...] * gain
        self.kernel = nnx.Param(prepare_for_cpu(kernel, self.stride) if for_cpu else kernel)
        self.offset = nnx.Param(offset)
        self.folded = True

    def _affine(self) -> tuple[Array, Array]:
        gain = self.scale[...] * (self.variance[...] + EPSILON) ** -0.5
        return gain, self.offset[...] - self.mean[...] * gain
