"""VGG-16 (Simonyan and Zisserman, 2015), fully convolutional and with batch norm, as in MFCN."""

from flax import nnx
from jaxtyping import Array, Float

from mfcn_jax.models.layers import ConvNorm, MaxPool
from mfcn_jax.models.published import Published, Reader, conv_kernel

STAGE_DEPTHS = (2, 2, 3, 3, 3)


class VGG(nnx.Module):
    """Returns the maps that FCN-8s scores: fc7, pool4 and pool3, at strides 32, 16 and 8.

    Args:
        width: the channels of the first stage. They double up to the fourth.
        hidden: the channels of fc6 and fc7.
    """

    stride = 8

    def __init__(self, *, width: int = 64, hidden: int = 4096, rngs: nnx.Rngs) -> None:
        widths = (width, 2 * width, 4 * width, 8 * width, 8 * width)
        self.stages: nnx.List[nnx.List[ConvNorm]] = nnx.List()
        for inputs, outputs, depth in zip((3, *widths), widths, STAGE_DEPTHS, strict=False):
            sources = [inputs] + [outputs] * (depth - 1)
            self.stages.append(nnx.List(ConvNorm(c, outputs, 3, rngs=rngs) for c in sources))
        self.pool = MaxPool(2)
        self.fc6 = ConvNorm(widths[-1], hidden, 7, rngs=rngs)
        self.fc7 = ConvNorm(hidden, hidden, 1, rngs=rngs)
        self.channels = (hidden, widths[3], widths[2])

    def __call__(self, x: Float[Array, "n h w 3"]) -> list[Float[Array, "n _ _ _"]]:
        pooled = []
        for *layers, last in self.stages:
            for layer in layers:
                x = nnx.relu(layer(x))
            x = nnx.relu(self.pool(last(x)))  # ReLU commutes with pooling, and is cheaper after it.
            pooled.append(x)
        _, _, pool3, pool4, pool5 = pooled
        fc7 = nnx.relu(self.fc7(nnx.relu(self.fc6(pool5))))
        return [fc7, pool4, pool3]

    def published_weights(self, read: Reader) -> Published:
        """From timm's VGG-16, which has biases and no batch norm."""
        layers, index = {"pre_logits.fc1": self.fc6, "pre_logits.fc2": self.fc7}, 0
        for stage in self.stages:
            for layer in stage:
                layers[f"features.{index}"] = layer
                index += 2  # The convolution and its ReLU.
            index += 1  # The pooling.
        for name, layer in layers.items():
            yield layer.conv.kernel, conv_kernel(read(f"{name}.weight"))
            # Until training moves the running statistics, the batch norm just adds the bias.
            yield layer.norm.mean, -read(f"{name}.bias")
