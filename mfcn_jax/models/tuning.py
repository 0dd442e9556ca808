"""Making a network fast, from outside.

A network is written in stock layers. The functions here return a copy in which those layers run
the kernels of `mfcn_jax.kernels`. The copy computes the same function within rounding, but it has
no forward-mode derivative. A layer that a kernel does not cover is left as it is, and so is a
subclass of a stock layer, or one that was given a function of its own.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mfcn_jax.kernels import attention, convolution
from mfcn_jax.kernels.normalization import batch_norm
from mfcn_jax.kernels.resampling import max_pool
from mfcn_jax.models.layers import ConvNorm, MaxPool

M = TypeVar("M", bound=nnx.Module)

_PRODUCT = "product"
# For `jax.checkpoint`: keep what convolutions and linear layers return, and recompute the rest.
REMAT_POLICY = jax.checkpoint_policies.save_only_these_names(_PRODUCT)


def for_training(network: M) -> M:
    """A faster copy of `network`, with the same variables under the same names."""
    tuned = nnx.clone(network)
    for _, layer in nnx.iter_modules(tuned):
        _tune(layer)
    return tuned


def for_inference(network: M, dtype: DTypeLike, on_cpu: bool) -> M:
    """A faster copy of `network`, in evaluation mode, with its weights rearranged for that.

    Batch norm is folded into the kernel of each `ConvNorm`, and LoRA into its linear layer. For
    float32 on CPU, wide kernels are also transformed for Winograd's algorithm, once.
    """
    winograd = on_cpu and jnp.dtype(dtype) == jnp.float32
    tuned = nnx.clone(network)
    for _, layer in list(nnx.iter_modules(tuned)):
        if type(layer) is ConvNorm:
            _fold(layer, winograd)
        elif type(layer) is nnx.LoRALinear:
            _merge_lora(layer)
        _tune(layer)
    nnx.Module.eval(tuned)
    for _, layer in nnx.iter_modules(tuned):
        if type(layer).eval is not nnx.Module.eval:  # A layer may have its own way to switch.
            layer.eval()
    return tuned


def _tune(layer: nnx.Module) -> None:
    if type(layer) is nnx.Conv and layer.conv_general_dilated is jax.lax.conv_general_dilated:
        layer.conv_general_dilated = _convolve
    elif type(layer) in (nnx.Linear, nnx.LoRALinear):
        if layer.dot_general is jax.lax.dot_general:  # type: ignore[attr-defined]
            layer.dot_general = _multiply  # type: ignore[attr-defined]
    elif type(layer) is nnx.BatchNorm:
        layer.__class__ = _BatchNorm
    elif type(layer) is MaxPool:
        layer.__class__ = _MaxPool
    elif vars(layer).get("attention_fn") is nnx.dot_product_attention:
        layer.attention_fn = _attend  # type: ignore[attr-defined]


def _kept(product: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args, **kwargs: checkpoint_name(product(*args, **kwargs), _PRODUCT)


_convolve = _kept(convolution.conv_general_dilated)
_multiply = _kept(jax.lax.dot_general)


def _attend(query: Array, key: Array, value: Array, **options: object) -> Array:
    """`nnx.dot_product_attention`, fused on GPUs if it has no mask, bias or dropout."""

    def stock(*inputs: Array) -> Array:
        return nnx.dot_product_attention(*inputs, **options)  # type: ignore[arg-type]

    special = (
        any(options.get(name) is not None for name in ("mask", "bias", "module", "precision"))
        or (options.get("dropout_rate") and not options.get("deterministic"))
        or options.get("is_causal")
        or options.get("dtype") not in (None, query.dtype)
    )
    if special:
        return stock(query, key, value)
    return attention.fused_on_gpus(stock, query, key, value)


class _BatchNorm(nnx.BatchNorm):
    def __call__(
        self, x: Array, use_running_average: bool | None = None, *, mask: Array | None = None
    ) -> Array:
        running = self.use_running_average if use_running_average is None else use_running_average
        usual = self.axis in (-1, x.ndim - 1) and self.axis_name is None and self.use_fast_variance
        if running is not False or mask is not None or not usual:
            return super().__call__(x, use_running_average, mask=mask)
        if self.scale is None or self.bias is None or self.scale.dtype != jnp.float32:
            return super().__call__(x, use_running_average)
        dtype = self.dtype or jnp.promote_types(x.dtype, jnp.float32)
        if x.dtype != dtype or dtype not in (jnp.float32, jnp.bfloat16, jnp.float16):
            return super().__call__(x, use_running_average)
        y, *seen = batch_norm(x, self.scale[...], self.bias[...], self.epsilon)
        for average, value in zip((self.mean, self.var), seen, strict=True):
            average.set_value(self.momentum * average[...] + (1 - self.momentum) * value)
        return y


class _MaxPool(MaxPool):
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
        if self.size not in (2, 3) or x.ndim != 4 or x.shape[1] % 2 or x.shape[2] % 2:
            return super().__call__(x)
        return max_pool(x, self.size)


class _Folded(nnx.Module):
    """A convolution with a bias, whose kernel may be transformed already."""

    kernel: nnx.Param
    bias: nnx.Param
    stride: int
    dtype: DTypeLike | None

    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 k"]:
        x = x.astype(self.dtype or jnp.float32)
        y = convolution.convolve(x, self.kernel.get_value(), self.stride)
        return y + self.bias[None, None, None].astype(y.dtype)


def _fold(layer: ConvNorm, winograd: bool) -> None:
    """Turn the block into one convolution, unless a layer of it has been replaced or changed."""
    conv, norm = layer.conv, layer.norm
    if type(conv) is not nnx.Conv or type(norm) not in (nnx.BatchNorm, _BatchNorm):
        return
    size, stride = conv.kernel_size[0], conv.strides
    found = conv.kernel_size, conv.padding, conv.kernel_dilation, conv.feature_group_count
    if found != ((size, size), size // 2, 1, 1) or conv.use_bias or not isinstance(stride, int):
        return
    if norm.scale is None or norm.bias is None or conv.kernel.ndim != 4:  # Stacked, for a scan.
        return
    kernel, scale, bias, mean, variance = (
        np.asarray(variable.get_value())
        for variable in (conv.kernel, norm.scale, norm.bias, norm.mean, norm.var)
    )
    gain = scale * (variance + norm.epsilon) ** -0.5
    kernel = kernel * gain
    del layer.conv, layer.norm
    layer.__class__ = _Folded  # type: ignore[assignment]
    folded = cast(_Folded, layer)
    folded.kernel = nnx.Param(convolution.prepare_for_cpu(kernel, stride) if winograd else kernel)
    folded.bias, folded.stride, folded.dtype = nnx.Param(bias - mean * gain), stride, conv.dtype


def _merge_lora(layer: nnx.LoRALinear) -> None:
    """Turn the layer into the plain linear one that computes the same."""
    update = np.asarray(layer.lora.lora_a[...]) @ np.asarray(layer.lora.lora_b[...])
    layer.kernel = nnx.Param(np.asarray(layer.kernel[...]) + update)
    del layer.lora
    layer.__class__ = nnx.Linear  # type: ignore[assignment]
