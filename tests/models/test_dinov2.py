"""DINOv2 against its reference implementation, in Hugging Face's transformers."""

import jax
import numpy as np
import pytest
import torch
from flax import nnx

from mfcn_jax import MFCN, InputError
from mfcn_jax.models import encoders, tuning
from mfcn_jax.models.dinov2 import DINOv2, Size
from mfcn_jax.models.file import Model
from mfcn_jax.models.pretrained import load_pretrained
from mfcn_jax.models.weights import named_arrays, set_arrays

NARROW = Size(width=16, depth=2, heads=2, grid=5)
forward = nnx.jit(lambda module, x: module(x))


@pytest.fixture
def narrow(monkeypatch):
    def build(*, lora=0, rngs):
        return DINOv2(NARROW, lora=lora, rngs=rngs)

    monkeypatch.setitem(encoders.BUILT_IN, "narrow", encoders.BuiltIn(build, "some/dinov2"))
    return "narrow"


def worst_difference(network, reference, images):
    with torch.no_grad():
        theirs = torch.tensor(images, dtype=reference.dtype).permute(0, 3, 1, 2)
        tokens = reference(theirs).last_hidden_state[:, 1:]
    (found,) = forward(network.encoder, images)
    assert found.shape[1:3] == (images.shape[1] // 14, images.shape[2] // 14)
    return abs(np.asarray(found).reshape(tokens.shape) - tokens.numpy()).max()


def test_a_narrow_one_matches_the_reference_at_any_size(narrow, rng, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
    reference = Dinov2Model(Dinov2Config(**sizes)).eval()
    for parameter in reference.parameters():
        parameter.data = torch.tensor(rng.normal(0, 0.5, parameter.shape), dtype=torch.float32)
    reference.save_pretrained(tmp_path)
    network = MFCN(narrow, seed=None)
    load_pretrained(network, tmp_path / "model.safetensors")
    for size in (70, 70), (28, 112):
        images = rng.standard_normal((2, *size, 3), np.float32) / 10
        assert worst_difference(network, reference, images) < 1e-4
    with pytest.raises(InputError, match=r"not the model\.safetensors of facebook/dinov2-small"):
        load_pretrained(MFCN("dinov2-small", seed=None), tmp_path / "model.safetensors")


@pytest.mark.slow
def test_the_published_weights_match_the_reference(photos):
    """Ours runs in float32 throughout.

    In blank sky the model amplifies the rounding of its patch embedding about 500 times. For the
    widest crop, the reference in float32 is 8e-4 from itself in float64, so that is the standard.
    """
    from transformers import Dinov2Model

    network = MFCN("dinov2-small", seed=None)
    try:
        load_pretrained(network)
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    reference = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    photo = ((photos[0] - np.array(network.mean)) / network.std).astype(np.float32)
    cases = [(224, 224, torch.float32), (224, 336, torch.float32), (252, 574, torch.float64)]
    for height, width, dtype in cases:
        difference = worst_difference(network, reference.to(dtype), photo[None, :height, :width])
        print(f"{height} x {width}, {dtype}: features differ by at most {difference:.1e}")
        assert difference < 1e-3


def test_lora_trains_only_adapters_and_branches_and_starts_as_no_change(narrow, rng, tmp_path):
    whole, adapted = MFCN(narrow), MFCN(narrow, lora=2)
    assert named_arrays(whole, whole.trainable).keys() == named_arrays(whole).keys()
    adapters = named_arrays(adapted).keys() - named_arrays(whole).keys()
    branches = {name for name in named_arrays(whole) if name.startswith("branches")}
    assert len(adapters) == 2 * 6 * NARROW.depth
    assert named_arrays(adapted, adapted.trainable).keys() == adapters | branches

    images = rng.integers(256, size=(1, 20, 37, 3), dtype=np.uint8)
    set_arrays(adapted, named_arrays(whole))
    before = forward(whole, images)
    np.testing.assert_allclose(forward(adapted, images), before, atol=1e-6)

    shapes = {name: named_arrays(adapted)[name].shape for name in sorted(adapters)}
    set_arrays(
        adapted, {name: rng.standard_normal(s, np.float32) / 4 for name, s in shapes.items()}
    )
    after = forward(adapted, images)
    assert abs(after - before).max() > 0.01
    Model(adapted).save(tmp_path / "model")
    merged = tuning.for_inference(Model.load(tmp_path / "model").network, "float32", True)
    assert named_arrays(merged).keys() == named_arrays(whole).keys()
    np.testing.assert_allclose(forward(merged, images), after, atol=1e-5)


@pytest.mark.parametrize(("size", "millions"), [("small", 22), ("base", 87), ("large", 304)])
def test_each_size_has_its_published_count_of_parameters(size, millions):
    encoder = MFCN(f"dinov2-{size}", seed=None).encoder
    assert round(sum(leaf.size for leaf in jax.tree.leaves(nnx.state(encoder))) / 1e6) == millions
