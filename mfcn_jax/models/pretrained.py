"""Starting a built-in encoder from the weights that were published for it."""

import numpy as np
from flax import nnx
from safetensors import SafetensorError

from mfcn_jax.errors import InputError
from mfcn_jax.models.encoders import BUILT_IN
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.tensors import open_tensors
from mfcn_jax.models.weights import like
from mfcn_jax.storage import paths


def load_pretrained(network: MFCN, file: paths.PathLike = "") -> None:
    """Set the encoder's weights from a safetensors `file`, or else from Hugging Face."""
    load_published(network.encoder, network.encoder_name, file)


def load_published(encoder: nnx.Module, name: str, file: paths.PathLike = "") -> None:
    """The same for a bare encoder, such as one inside your own. `name` is its built-in name."""
    if name not in BUILT_IN or not BUILT_IN[name].repository:
        raise InputError(f'the encoder {name} has no published weights; set start = "random"')
    repository = BUILT_IN[name].repository
    path = paths.checked(file) if file else _download(repository)
    try:
        with open_tensors(path) as tensors:
            pairs = list(encoder.published_weights(tensors.get_tensor))  # type: ignore[attr-defined]
        for variable, array in pairs:
            if variable.shape != array.shape:
                raise ValueError(f"it has an array of {array.shape} in place of {variable.shape}")
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not the model.safetensors of {repository}: {error}") from error
    while pairs:  # One at a time, so that the weights are never in memory twice.
        variable, array = pairs.pop()
        variable.set_value(like(variable.get_value(), np.ascontiguousarray(array, np.float32)))


def _download(repository: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The client's errors share no base class.
        raise InputError(
            f"the pretrained weights could not be fetched ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and pass "
            "--set imagenet_file=PATH"
        ) from error
