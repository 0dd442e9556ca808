"""The library leaves the settings of the process alone, and does not depend on JAX's."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import gc, json, os, signal, sys, warnings
import flax.nnx, grain, jax, optax, orbax.checkpoint, sklearn.linear_model, tensorflow_datasets
from PIL import Image, ImageFile

def settings():
    handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    ours = [f for f in warnings.filters if "PIL" in f[2].__module__]
    return dict(jax.config.values), dict(os.environ), handlers, pillow, ours, gc.get_threshold()

jax.devices()
before, rows = settings(), []
import mfcn_jax
from mfcn_jax.runtime import process
process.keep_freed_memory = None  # Tuning malloc would fail.
data, out = sys.argv[1:]
recipe = mfcn_jax.Recipe.load("tiny", ["steps=2", "perturb.noise=1", "class_weights=none"])
model = mfcn_jax.train(recipe, data, out, on_metrics=rows.append)
score = mfcn_jax.Localizer.load(model)(data + "/images/s1.png").score
assert settings() == before
print(json.dumps([rows[-1]["loss"], score]))
"""
UNUSUAL = {
    "JAX_ENABLE_X64": "1",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_DEFAULT_PRNG_IMPL": "rbg",
    "JAX_THREEFRY_PARTITIONABLE": "0",
    "JAX_TRANSFER_GUARD": "disallow",
    "LC_ALL": "C",
}


@pytest.mark.slow
def test_training_and_locating_neither_change_nor_follow_global_settings(splices, tmp_path):
    def run(name, env):
        command = [sys.executable, "-c", PROGRAM, splices, tmp_path / name]
        return json.loads(subprocess.check_output(command, env=os.environ | env))

    assert run("unusual", UNUSUAL) == pytest.approx(run("usual", {}), rel=1e-4)
