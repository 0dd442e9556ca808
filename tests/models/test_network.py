import json
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from safetensors.numpy import save_file

from benchmarks.torch_twin import TorchMFCN, torch_loss
from mfcn_jax import MFCN, InputError
from mfcn_jax.models import tuning
from mfcn_jax.models.cost import forward_flop
from mfcn_jax.models.pretrained import load_pretrained, load_published
from mfcn_jax.models.weights import named_variables
from mfcn_jax.runtime.devices import jit
from mfcn_jax.training.loss import splice_loss


def distance(found, expected):
    return np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(np.ravel(expected))


def test_the_papers_network_has_its_size():
    network = MFCN(seed=None)
    assert round(sum(p.size for p in jax.tree.leaves(nnx.state(network, nnx.Param))) / 1e6) == 134
    assert round(forward_flop(network, (256, 384)) / 1e9) == 83


@pytest.mark.parametrize(
    ("encoder", "smooth"),
    [
        pytest.param("vgg16", False, marks=pytest.mark.slow),
        pytest.param("vgg16", True, marks=pytest.mark.slow),
        ("compact", False),
    ],
)
def test_outputs_loss_and_gradients_match_pytorch(rng, monkeypatch, encoder, smooth):
    """Rounding flips a few ReLUs and maxima, each of which changes the gradient by a whole term.

    With smooth stand-ins for those two, the gradients must agree closely.
    """
    if smooth:
        monkeypatch.setattr(nnx, "relu", nnx.silu)
        monkeypatch.setattr(torch.Tensor, "relu_", lambda x: F.silu(x))
        monkeypatch.setattr("mfcn_jax.models.tuning.max_pool", lambda x, _: x[:, ::2, ::2])
        monkeypatch.setattr(F, "max_pool2d", lambda x, _: x[..., ::2, ::2])
    network = MFCN(encoder)
    images = rng.integers(256, size=(2, 70, 96, 3), dtype=np.uint8)
    targets, weights = rng.random((2, 2, 70, 96)) < 0.3, np.float32([[0.6, 3], [0.5, 9]])
    twin = TorchMFCN(network)
    their_logits = twin(torch.tensor(images))
    their_loss = torch_loss(their_logits, torch.tensor(targets).float(), torch.tensor(weights), 0.5)
    their_loss.backward()
    graph, parameters, statistics = nnx.split(tuning.for_training(network), nnx.Param, ...)

    def objective(parameters):
        logits = nnx.merge(graph, parameters, statistics, copy=True)(images)
        return splice_loss(logits, targets, np.ones_like(targets[:, :1]), weights, 0.5), logits

    (loss, logits), gradients = jit(jax.value_and_grad(objective, has_aux=True))(parameters)
    assert distance(logits, their_logits.detach()) < 1e-3
    assert float(loss) == pytest.approx(their_loss.item(), rel=1e-5)
    # A twin made from our gradients holds them under PyTorch's names and in its layout.
    ours = dict(TorchMFCN(nnx.merge(graph, gradients, statistics)).named_parameters())
    trained = {name: p.grad for name, p in twin.named_parameters() if p.requires_grad}
    assert not any(ours[name].any() for name in ours.keys() - trained)
    worst = max(distance(ours[name].detach(), gradient) for name, gradient in trained.items())
    print(
        f"logits differ by {distance(logits, their_logits.detach()):.1e}, gradients by {worst:.1e}"
    )
    assert worst < (2e-3 if smooth else 0.1)


def test_folded_inference_matches_pytorch_at_any_size(rng):
    network = MFCN("compact", edge=False)
    for name, variable in named_variables(network).items():
        if name.endswith(("mean", "variance", "offset")):
            variable.set_value(rng.uniform(0.5, 1.5, variable.shape).astype(np.float32))
    images = rng.integers(256, size=(2, 37, 5, 3), dtype=np.uint8)
    found = nnx.jit(lambda n: n(images))(tuning.for_inference(network, "float32", on_cpu=True))
    assert found.shape == (len(images), 1, 37, 5)
    assert distance(found, TorchMFCN(network).fold()(torch.tensor(images))) < 1e-4


def test_converted_vgg_computes_what_the_published_layout_does(rng, tmp_path):
    """A narrow VGG in timm's layout, run as a plain sequence of layers."""
    x = rng.standard_normal((1, 3, 64, 64), np.float32)
    expected, tensors, index = torch.tensor(x), {}, 0

    def layer(name, outputs, taps):
        shape = outputs, expected.shape[1], taps, taps
        weight = rng.standard_normal(shape, np.float32) * (2 / np.prod(shape[1:]).item()) ** 0.5
        tensors.update(
            {f"{name}.weight": weight, f"{name}.bias": rng.random(outputs, np.float32) / 9}
        )
        return F.conv2d(
            expected, *map(torch.tensor, list(tensors.values())[-2:]), padding="same"
        ).relu()

    for width in 8, 8, 0, 16, 16, 0, 32, 32, 32, 0, 64, 64, 64, 0, 64, 64, 64, 0:
        expected = layer(f"features.{index}", width, 3) if width else F.max_pool2d(expected, 2)
        index += 2 if width else 1
    expected = layer("pre_logits.fc1", 32, 7)
    expected = layer("pre_logits.fc2", 32, 1)
    save_file(tensors, tmp_path / "vgg.safetensors")
    network = MFCN("tiny")
    load_published(network.encoder, "vgg16", tmp_path / "vgg.safetensors")
    network.eval()
    found = nnx.jit(lambda encoder: encoder(x.transpose(0, 2, 3, 1))[0])(network.encoder)
    assert distance(found, expected.permute(0, 2, 3, 1)) < 1e-3
    with pytest.raises(InputError, match="resnet18"):
        load_pretrained(MFCN("compact", seed=None), str(tmp_path / "vgg.safetensors"))


def test_converted_resnet_computes_what_the_published_layout_does(rng, tmp_path):
    """ResNet-18's stem and first three stages, under timm's names."""
    tensors = {}

    def layer(x, conv, norm, outputs, taps, stride):
        weight = rng.standard_normal((outputs, x.shape[1], taps, taps), np.float32)
        tensors[f"{conv}.weight"] = weight / weight[0].size ** 0.5
        names = [f"{norm}.{part}" for part in ("running_mean", "running_var", "weight", "bias")]
        tensors.update({name: rng.random(outputs, np.float32) + 0.2 for name in names})
        x = F.conv2d(x, torch.tensor(tensors[f"{conv}.weight"]), None, stride, taps // 2)
        return F.batch_norm(x, *(torch.tensor(tensors[name]) for name in names))

    images = rng.standard_normal((1, 32, 32, 3), np.float32)
    x = layer(torch.tensor(images).permute(0, 3, 1, 2), "conv1", "bn1", 64, 7, 2)
    for stage, width in enumerate([64, 128, 256], 1):
        for at in f"layer{stage}.0", f"layer{stage}.1":
            stride = width // x.shape[1]
            y = layer(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride).relu()
            if stride > 1:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, stride)
            x = (x + layer(y, f"{at}.conv2", f"{at}.bn2", width, 3, 1)).relu()
    save_file(tensors, tmp_path / "resnet.safetensors")
    network = MFCN("compact", seed=None)
    load_pretrained(network, tmp_path / "resnet.safetensors")
    network.eval()
    blocks = [block for stage in network.encoder.stages for block in stage]
    found = nnx.jit(lambda layers: layers(images))(nnx.Sequential(network.encoder.stem, *blocks))
    assert distance(found, x.permute(0, 2, 3, 1)) < 1e-4


def test_running_statistics_move_a_tenth_of_the_way_as_in_pytorch(rng):
    block = MFCN("tiny").encoder.fc7
    x = rng.standard_normal((2, 3, 3, 32), np.float32) + 1
    seen = x.reshape(-1, 32) @ block.conv.kernel[0, 0]
    nnx.jit(lambda block: block(x))(block)
    np.testing.assert_allclose(block.norm.mean[...], 0.1 * seen.mean(0), atol=1e-5)
    np.testing.assert_allclose(block.norm.var[...], 0.9 + 0.1 * seen.var(0), atol=1e-5)


def test_without_a_network_the_error_says_how_to_supply_the_weights(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match="--set imagenet_file=PATH"):
        load_pretrained(MFCN("compact", seed=None))


def test_stored_compact_files_still_fit_the_network():
    stored = json.loads((Path(__file__).parents[1] / "stored/compact-1.json").read_text())
    variables = named_variables(MFCN("compact", seed=None))
    assert {name: list(variable.shape) for name, variable in variables.items()} == stored
