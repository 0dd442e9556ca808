import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

# Workers and subprocesses inherit one scratch folder, and so share compiled programs.
if "MFCN_TEST_SCRATCH" not in os.environ:
    _scratch = tempfile.TemporaryDirectory()
    os.environ["MFCN_TEST_SCRATCH"] = _scratch.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["MFCN_TEST_SCRATCH"] + "/compiled"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
os.environ["TFDS_DATA_DIR"] = os.environ["MFCN_TEST_SCRATCH"] + "/records"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    from mfcn_jax import tune_process

    tune_process()  # For speed alone.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    if "MFCN_TEST_DATA" not in os.environ:
        pytest.skip("MFCN_TEST_DATA does not name the folder of real datasets")
    return Path(os.environ["MFCN_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def photos():
    from sklearn.datasets import load_sample_images

    return load_sample_images().images


@pytest.fixture(scope="session")
def save():
    def write(path, array, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(path, **options)
        return path

    return write


@pytest.fixture(scope="session")
def splices(tmp_path_factory, photos, save):
    """23 crops of the temple with an orange patch of the flower, and 12 without. Do not change."""
    root, rng = tmp_path_factory.mktemp("data") / "splices", np.random.default_rng(1)
    for index in range(35):
        height, width = (72, 80) if index else (50, 80)
        top, left = rng.integers(300), rng.integers(500)
        image = photos[0][top : top + height, left : left + width].copy()
        if index < 23:
            mask, (y, x) = np.zeros((height, width), np.uint8), rng.integers(16, size=2)
            mask[y : y + 32, x * 2 : x * 2 + 40] = 255
            image[mask > 0] = photos[1][170:202, 240 + index : 280 + index].reshape(-1, 3)
            save(root / "masks" / f"s{index}.png", mask)
        save(root / (f"images/s{index}.png" if index < 23 else f"authentic/a{index}.png"), image)
    return root


@pytest.fixture(scope="session")
def model_file():
    """A `tiny` that was trained on `splices`."""
    return Path(__file__).parent / "stored" / "run-1" / "model.safetensors"


@pytest.fixture(scope="session")
def start_mfcn():
    def start(*arguments, env=()):
        command = [sys.executable, "-m", "mfcn_jax", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | dict(env), **pipes)

    return start


@pytest.fixture
def mfcn(capsys, monkeypatch):
    """Run the command in this process, check its exit status, and return what it printed."""
    from mfcn_jax.cli.main import main

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["mfcn", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run
