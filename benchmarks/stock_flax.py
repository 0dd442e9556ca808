"""Our networks on Flax's own layers and XLA's defaults. This patches the process that calls it."""

from flax import nnx

from mfcn_jax.kernels.convolution import convolve_with_xla
from mfcn_jax.models import compact, network, vgg
from mfcn_jax.models.layers import ConvNorm
from mfcn_jax.runtime import devices as runtime


class StockConvNorm(nnx.Module):
    def __init__(self, ours: ConvNorm, dtype: str) -> None:
        taps, _, inputs, outputs = ours.kernel.shape
        common = {"dtype": dtype, "rngs": nnx.Rngs(0)}
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (taps, taps),
            ours.stride,
            padding=taps // 2,
            use_bias=False,
            kernel_init=lambda *_: ours.kernel[...],
            **common,
        )
        self.norm = nnx.BatchNorm(
            outputs, momentum=0.9, scale_init=lambda *_: ours.scale[...], **common
        )

    def __call__(self, x):
        return self.norm(self.conv(x))


def make_stock(ours: network.MFCN, dtype: str) -> network.MFCN:
    runtime.CPU_OPTIONS.clear()
    network.convolve = lambda x, kernel: convolve_with_xla(x, kernel.astype(x.dtype))
    vgg.max_pool = compact.max_pool = lambda x, size: nnx.max_pool(
        x, (size, size), (2, 2), [(size - 2, size - 2)] * 2
    )
    return nnx.recursive_map(
        lambda _, node: StockConvNorm(node, dtype) if isinstance(node, ConvNorm) else node, ours
    )
