"""What only an accelerator can show: that its kernels give the CPU's results, and stay fed.

These are skipped without one. With MFCN_TEST_GPU_ON_CPU set, the CPU stands in for it.
"""

import json
import os

import jax
import numpy as np
import pytest
from flax import nnx

from benchmarks.network import disagreement
from mfcn_jax import MFCN, Localizer, Recipe, evaluate, open_dataset, train
from mfcn_jax.bench.inputs import fixed_batch
from mfcn_jax.bench.jobs import crop_stream, pipeline_job
from mfcn_jax.inference.engine import Engine
from mfcn_jax.models.file import Model
from mfcn_jax.training.step import Trainer


@pytest.fixture(autouse=True)
def device():
    if jax.default_backend() == "cpu" and "MFCN_TEST_GPU_ON_CPU" not in os.environ:
        pytest.skip("there is no accelerator")
    return jax.devices()[:1]


@pytest.fixture
def cpu():
    return jax.devices("cpu")[:1]


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-3), ("bfloat16", 0.1)])
def test_the_shipped_network_gives_the_cpus_logits(device, cpu, dtype, tolerance):
    network, images = Model.load().network, fixed_batch(1, (128, 192)).image
    found = np.asarray(Engine(network, dtype, device).forward(images))
    reference = np.asarray(Engine(network, "float32", cpu).forward(images))
    assert disagreement(found, reference) < tolerance


def test_fused_attention_gives_the_plain_logits_and_gradients(device, cpu):
    network, images = MFCN("dinov2-small", lora=2), fixed_batch(2, (56, 70)).image
    graph, trained, rest = nnx.split(network, network.trainable, ...)

    def on(devices, dtype):
        def loss(trained, rest, images):
            logits = nnx.merge(graph, trained, rest, copy=True)(images, dtype)
            return (logits**2).mean(), logits

        arguments = jax.device_put((trained, rest, images), devices[0])
        gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(*arguments)
        return np.asarray(logits), np.concatenate(jax.device_get(jax.tree.leaves(gradients)), None)

    for found, reference in zip(on(device, "bfloat16"), on(cpu, "float32"), strict=True):
        assert np.linalg.norm(found - reference) < 0.1 * np.linalg.norm(reference)


def test_a_step_with_forging_and_perturbing_has_the_cpus_losses(device, cpu):
    settings = ["precision=float32", "perturb.blur=0.5", "perturb.noise=0.5", "perturb.jpeg=0.5"]
    recipe, batch = Recipe.load("tiny", settings), fixed_batch(8, (64, 64))
    donor = np.concatenate([batch.image[::-1, ::-1], 255 * batch.label[..., None]], -1)
    batch = batch._replace(donor=donor, forged=np.arange(8) % 2 == 0)

    def losses(devices):
        network, found = MFCN("tiny"), []
        trainer = Trainer(recipe, network, devices)
        state = trainer.initial_state(network)
        for _ in range(3):
            state, metrics = trainer.step(state, batch)
            found.append(float(metrics["loss"]))
        return found

    np.testing.assert_allclose(losses(device), losses(cpu), rtol=0.02)


def test_steps_from_files_read_nothing_back(device, splices):
    recipe, network = Recipe.load("tiny"), MFCN("tiny")
    stream = crop_stream(recipe, open_dataset(splices))
    with pipeline_job(Trainer(recipe, network, device), network, stream) as job:
        first = job.call()
        with jax.transfer_guard_device_to_host("disallow_explicit"):
            later = [job.call() for _ in range(60)]
    assert np.mean(jax.device_get(later[-10:])) < float(first)


def test_a_run_learns_and_its_model_finds_the_splices(tmp_path, splices):
    batch = 8 * jax.device_count()
    recipe = Recipe.load("tiny", ["steps=120", f"batch_size={batch}", "validate_every=1000"])
    model = train(recipe, splices, tmp_path / "run")
    rows = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    losses = [row["loss"] for row in rows if "loss" in row]
    assert losses[-1] < losses[0] / 2
    result = evaluate(splices, Localizer.load(model))
    assert result.pixel["f1"] > 0.7 > result.floor["f1"]
