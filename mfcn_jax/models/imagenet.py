"""Starting an encoder from ImageNet weights, as timm publishes them."""

from collections.abc import Callable, Iterator

import numpy as np
from safetensors import SafetensorError, safe_open

from mfcn_jax.errors import InputError
from mfcn_jax.models.compact import Compact
from mfcn_jax.models.layers import ConvNorm
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.vgg import VGG

REPOSITORIES = {"vgg16": "timm/vgg16.tv_in1k", "compact": "timm/resnet18.tv_in1k"}

Tensors = Callable[[str], np.ndarray]
Layers = Iterator[tuple[ConvNorm, dict[str, np.ndarray]]]


def load_imagenet(network: MFCN, file: str = "") -> None:
    """Set the encoder's weights from a local safetensors `file`, or else from Hugging Face."""
    repository, encoder = REPOSITORIES[network.encoder_name], network.encoder
    file = file or _download(repository)
    try:
        with safe_open(file, "numpy") as tensors:
            read = tensors.get_tensor
            for layer, arrays in (
                _vgg(encoder, read) if isinstance(encoder, VGG) else _resnet(encoder, read)
            ):
                arrays["kernel"] = arrays["kernel"].transpose(2, 3, 1, 0)
                for name, array in arrays.items():
                    variable = getattr(layer, name)
                    if variable.shape != array.shape:
                        raise SafetensorError(
                            f"found the shape {array.shape}, not {variable.shape}"
                        )
                    variable.set_value(np.ascontiguousarray(array, np.float32))
    except (SafetensorError, OSError) as error:
        raise InputError(f"{file} is not the model.safetensors of {repository}: {error}") from error


def _download(repository: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The client's errors share no base class.
        raise InputError(
            f"the ImageNet weights could not be fetched ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and pass "
            "--set imagenet_file=PATH"
        ) from error


def _vgg(encoder: VGG, read: Tensors) -> Layers:
    named, index = {"pre_logits.fc1": encoder.fc6, "pre_logits.fc2": encoder.fc7}, 0
    for stage in encoder.stages:
        for layer in stage:
            named[f"features.{index}"] = layer
            index += 2  # The convolution and its ReLU.
        index += 1  # The pooling.
    for name, layer in named.items():
        # Until training moves the running statistics, the batch norm just adds the bias.
        yield layer, {"kernel": read(f"{name}.weight"), "mean": -read(f"{name}.bias")}


def _resnet(encoder: Compact, read: Tensors) -> Layers:
    layers = [(encoder.stem, "conv1", "bn1")]
    for i, stage in enumerate(encoder.stages, 1):
        for j, block in enumerate(stage):
            at = f"layer{i}.{j}"
            layers += [(block.first, f"{at}.conv1", f"{at}.bn1")]
            layers += [(block.second, f"{at}.conv2", f"{at}.bn2")]
            if block.shortcut is not None:
                layers += [(block.shortcut, f"{at}.downsample.0", f"{at}.downsample.1")]
    parts = {"scale": "weight", "offset": "bias", "mean": "running_mean", "variance": "running_var"}
    for layer, conv, norm in layers:
        statistics = {ours: read(f"{norm}.{theirs}") for ours, theirs in parts.items()}
        yield layer, {"kernel": read(f"{conv}.weight"), **statistics}
