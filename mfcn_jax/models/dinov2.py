"""DINOv2 (Oquab et al., 2024): a vision transformer that was pretrained without labels."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mfcn_jax.kernels.resampling import bicubic_matrix
from mfcn_jax.models.initialization import constant, normal
from mfcn_jax.models.published import Published, Reader, conv_kernel

PATCH = 14
MLP_RATIO = 4


@dataclasses.dataclass(frozen=True)
class Size:
    """`grid` is the side, in patches, of the square that position embeddings were learnt for."""

    width: int
    depth: int
    heads: int
    grid: int = 37


SMALL = Size(width=384, depth=12, heads=6)
BASE = Size(width=768, depth=12, heads=12)
LARGE = Size(width=1024, depth=24, heads=16)


def _linear(inputs: int, outputs: int, lora: int, rngs: nnx.Rngs) -> nnx.Linear:
    start: dict = {"kernel_init": normal(1), "bias_init": constant(0), "rngs": rngs}
    if not lora:
        return nnx.Linear(inputs, outputs, **start)
    start |= {"a_initializer": normal(1), "b_initializer": constant(0)}
    return nnx.LoRALinear(inputs, outputs, lora_rank=lora, **start)


def _layer_norm(width: int, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=1e-6, rngs=rngs)


class Attention(nnx.Module):
    """Multi-head self-attention. Flax's own has no place for LoRA."""

    def __init__(self, size: Size, lora: int, *, rngs: nnx.Rngs) -> None:
        self.query, self.key, self.value, self.out = (
            _linear(size.width, size.width, lora, rngs) for _ in range(4)
        )
        self.heads = size.heads
        self.attention_fn = nnx.dot_product_attention

    def __call__(self, x: Float[Array, "n tokens c"]) -> Float[Array, "n tokens c"]:
        by_head = (*x.shape[:2], self.heads, x.shape[2] // self.heads)
        query, key, value = (f(x).reshape(by_head) for f in (self.query, self.key, self.value))
        return self.out(self.attention_fn(query, key, value).reshape(x.shape))


class Block(nnx.Module):
    """A pre-norm transformer block with LayerScale (Touvron et al., 2021)."""

    def __init__(self, size: Size, lora: int, *, rngs: nnx.Rngs) -> None:
        self.norm1, self.norm2 = _layer_norm(size.width, rngs), _layer_norm(size.width, rngs)
        self.attention = Attention(size, lora, rngs=rngs)
        self.fc1 = _linear(size.width, MLP_RATIO * size.width, lora, rngs)
        self.fc2 = _linear(MLP_RATIO * size.width, size.width, lora, rngs)
        self.scale1, self.scale2 = (nnx.Param(np.ones(size.width, np.float32)) for _ in range(2))

    def __call__(self, x: Float[Array, "n tokens c"]) -> Float[Array, "n tokens c"]:
        x += self.scale1[None, None] * self.attention(self.norm1(x))
        hidden = nnx.gelu(self.fc1(self.norm2(x)), approximate=False)
        return x + self.scale2[None, None] * self.fc2(hidden)


class DINOv2(nnx.Module):
    """Returns the last block's normalised patch tokens, as one map at stride 14.

    Args:
        lora: the rank of the adapters (Hu et al., 2022) on each linear layer, which are then all
            that trains. With 0 there are none, and every weight trains.
    """

    stride = PATCH

    def __init__(self, size: Size = SMALL, *, lora: int = 0, rngs: nnx.Rngs) -> None:
        self.channels = (size.width,)
        self.trainable = nnx.LoRAParam if lora else nnx.Param
        self.patches = nnx.Conv(
            3, size.width, (PATCH, PATCH), PATCH, padding="VALID", kernel_init=normal(1), rngs=rngs
        )
        self.class_token = nnx.Param(np.zeros(size.width, np.float32))
        self.class_position = nnx.Param(np.zeros(size.width, np.float32))
        self.positions = nnx.Param(normal(1)(rngs.params(), (size.grid, size.grid, size.width)))
        self.blocks = nnx.List(Block(size, lora, rngs=rngs) for _ in range(size.depth))
        self.norm = _layer_norm(size.width, rngs)

    def __call__(self, images: Float[Array, "n h w 3"]) -> list[Float[Array, "n h/14 w/14 c"]]:
        patches = self.patches(images)
        count, rows, columns, width = patches.shape
        patches += self._positions(rows, columns)[None]
        first = jnp.broadcast_to(self.class_token + self.class_position, (count, 1, width))
        x = jnp.concatenate([first, patches.reshape(count, rows * columns, width)], 1)
        for block in self.blocks:
            x = block(x)
        return [self.norm(x[:, 1:]).reshape(patches.shape)]

    def _positions(self, rows: int, columns: int) -> Float[Array, "rows columns c"]:
        """The position embeddings, resized to this grid of patches."""
        down, across = (bicubic_matrix(self.positions.shape[0], n) for n in (rows, columns))
        exact = jax.lax.Precision.HIGHEST
        return jnp.einsum("ri,ijc,sj->rsc", down, self.positions[...], across, precision=exact)

    def published_weights(self, read: Reader) -> Published:
        """From the `Dinov2Model` of Hugging Face's transformers."""
        positions = read("embeddings.position_embeddings")[0]
        yield self.class_token, read("embeddings.cls_token")[0, 0]
        yield self.class_position, positions[0]
        yield self.positions, positions[1:].reshape(*self.positions.shape[:2], -1)
        projection = "embeddings.patch_embeddings.projection"
        yield self.patches.kernel, conv_kernel(read(f"{projection}.weight"))
        yield self.patches.bias, read(f"{projection}.bias")
        layers: dict[str, nnx.Linear | nnx.LayerNorm] = {"layernorm": self.norm}
        for index, block in enumerate(self.blocks):
            at, attention = f"encoder.layer.{index}", block.attention
            yield block.scale1, read(f"{at}.layer_scale1.lambda1")
            yield block.scale2, read(f"{at}.layer_scale2.lambda1")
            layers |= {f"{at}.{name}": getattr(block, name) for name in ("norm1", "norm2")}
            layers |= {f"{at}.mlp.{name}": getattr(block, name) for name in ("fc1", "fc2")}
            for name in "query", "key", "value":
                layers[f"{at}.attention.attention.{name}"] = getattr(attention, name)
            layers[f"{at}.attention.output.dense"] = attention.out
        for name, layer in layers.items():
            weight = layer.kernel if isinstance(layer, nnx.Linear) else layer.scale
            yield weight, read(f"{name}.weight").T
            yield layer.bias, read(f"{name}.bias")
