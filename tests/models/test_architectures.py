"""What must hold for every built-in network."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mfcn_jax import MFCN
from mfcn_jax.models import tuning
from mfcn_jax.models.encoders import BUILT_IN
from mfcn_jax.models.weights import Skeleton, named_arrays, set_arrays

# Those of vgg16, compact and tiny were computed by 0.1.0. No entry may ever change.
STORED = json.loads(Path(__file__).with_name("logits.json").read_text())


def fixed_array(name, shape):
    """Weights that depend on their name alone. `RandomState` gives the same stream for ever."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(10007).astype("f4")
    if len(shape) > 1:
        noise *= np.float32(np.prod(shape[:-1]) ** -0.5)
    else:
        noise = noise / 10 + np.float32(name.endswith(("scale", "variance", "scale1", "scale2")))
    return np.resize(noise, shape)


def fixed_images():
    """One image with a copied region, of a size that every network must pad."""
    images = np.random.RandomState(0).randint(256, size=(1, 50, 61, 3)).astype(np.uint8)
    images[0, 28:48, 35:59] = images[0, 2:22, 4:28]
    return images


def fixed_network(name, lora=0):
    network = MFCN(name, seed=None, lora=lora)
    set_arrays(network, {k: fixed_array(k, v.shape) for k, v in named_arrays(network).items()})
    network.eval()
    return network


def assert_as_stored(logits, key):
    stored = np.array(STORED[key])
    found = np.ravel(logits[0, :, 3::13, 5::17])
    np.testing.assert_allclose(found, stored, atol=1e-3 * stored.std())


@pytest.mark.parametrize("name", ["tiny", "compact"])
def test_a_tuned_network_gives_its_stored_logits(name):
    network = tuning.for_inference(fixed_network(name), "float32", on_cpu=True)
    assert_as_stored(nnx.jit(lambda n, x: n(x))(network, fixed_images()), name)


def test_dinov2_with_lora_gives_its_stored_logits():
    network = fixed_network("dinov2-small", lora=4)
    assert_as_stored(nnx.jit(lambda n, x: n(x))(network, fixed_images()), "dinov2-small, lora=4")


@pytest.mark.parametrize(
    "name", [n if n == "tiny" else pytest.param(n, marks=pytest.mark.slow) for n in BUILT_IN]
)
def test_jvp_vmap_and_export_work(name):
    network, images = fixed_network(name), fixed_images().astype(np.float32)
    skeleton, arrays = Skeleton(network), named_arrays(network)

    def forward(arrays, images):
        return skeleton.build(arrays)(images)

    @jax.jit
    def derivatives(arrays, batches):
        def one(images):
            return jax.jvp(lambda x: forward(arrays, x), (images,), (jnp.ones_like(images),))

        return jax.vmap(one)(batches)

    step = 1 / 128  # So small that no cell changes its copy-move match, where the logits jump.
    logits, slopes = derivatives(arrays, np.stack([images, images + step, images - step]))
    assert_as_stored(logits[0], name)
    measured = (logits[1] - logits[2]) / (2 * step)
    assert np.linalg.norm(slopes[0] - measured) < 0.1 * np.linalg.norm(measured)

    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 50, 61, 3"), np.float32)
    exported = jax.export.export(jax.jit(forward), platforms=("cpu", "cuda", "tpu"))
    assert_as_stored(exported(arrays, any_batch).call(arrays, np.tile(images, (2, 1, 1, 1))), name)


@pytest.mark.parametrize(("name", "total"), [("tiny", 1494.52022), ("compact", 6975.57397)])
def test_a_seed_gives_the_random_weights_of_the_first_release(name, total):
    arrays = named_arrays(MFCN(name, seed=3)).values()
    assert sum(np.asarray(array).sum(dtype="f8") for array in arrays) == pytest.approx(
        total, abs=1e-4
    )


def test_building_and_loading_compile_nothing():
    """In a new process, which has no compiled program to reuse."""
    program = """
import jax
from mfcn_jax import MFCN
from mfcn_jax.models import file, tuning
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: print(event))
for network in MFCN("tiny"), MFCN("dinov2-small", lora=2, seed=None), file.Model.load().network:
    tuning.for_training(network), tuning.for_inference(network, "float32", True)
"""
    events = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "jaxpr_trace" in events
    assert "backend_compile" not in events
