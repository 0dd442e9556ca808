import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax import MFCN, Localizer
from mfcn_jax.inference.engine import Engine
from mfcn_jax.inference.tiling import TiledImage, Tiling

SCALES = (256, 384, 672, 1248)


@given(st.integers(1, 2000), st.integers(1, 600), st.sampled_from([4, 7, 14, 28, 32, 64, 112, 448]))
def test_tiles_cover_any_size_without_seams(height, width, multiple):
    image = (np.indices((height, width)).sum(0) % 251).astype(np.uint8)[..., None]
    logits, tiling = np.zeros((1, height, width), np.float32), Tiling.for_multiple(multiple)
    for tile in tiling.cut(image, logits):
        assert set(tile.pixels.shape[:2]) <= set(tiling.sides)
        tile.add(tile.pixels.transpose(2, 0, 1))
    assert abs(logits[0] - image[..., 0]).max() < 1e-3
    side, spans = tiling.spans(height)
    assert not any(n % multiple for n in (side, *(span.start for span, _ in spans)))


def test_the_tiles_of_stored_models_stay_where_they_were():
    tiling = Tiling.for_multiple(32)
    side, spans = tiling.spans(1248)
    assert tiling.sides == (256, 384, 512) and side == 512
    assert [span.start for span, _ in spans] == [0, 384, 736]
    assert Tiling.for_multiple(14).sides == (252, 378, 518)


def test_a_tiles_border_counts_least():
    _, ((_, first), (second, _)) = Tiling.for_multiple(32).spans(928)
    overlap = first[second.start :]
    assert overlap[0] > 0.999 and overlap[-1] < 0.001 and (np.diff(overlap) < 0).all()


@pytest.fixture
def counting_engine(monkeypatch):
    """Batches as on eight accelerators, of a network that returns the red channel."""
    engine, batches = Engine(MFCN("tiny", edge=False, seed=None)), []
    engine.batch_sizes = [64, 8, 1]

    def forward(images):
        batches.append(images.shape[:3])
        return jax.device_put(images[:, None, ..., 0].astype(np.float32))

    monkeypatch.setattr(engine, "forward", forward)
    return engine, batches


def test_one_photo_on_eight_accelerators_is_not_padded(counting_engine):
    engine, batches = counting_engine
    image = TiledImage(np.zeros((936, 1248, 3), np.uint8), engine.tiling, 1, SCALES, mirror=True)
    list(engine.run([image]))
    assert sum(count for count, *_ in batches) == len(image.tiles) == 14


def test_a_stream_fills_its_batches_keeps_its_order_and_waits_for_little(counting_engine, rng):
    (engine, batches), taken = counting_engine, []
    sizes = [(300, 10), *[(10, 10)] * 600, (10, 700)]

    def images():
        for index, size in enumerate(sizes):
            taken.append(index)
            yield TiledImage(np.full((*size, 3), index % 256, np.uint8), engine.tiling, 1)

    for index, image in enumerate(engine.run(images())):
        np.testing.assert_allclose(
            image.logits()[0], np.full((1, *sizes[index]), index % 256), 1e-6
        )
        assert len(taken) - index <= 8 * 64
    assert index == 601 and sum(count for count, *_ in batches) == 603
    assert batches.count((64, 256, 256)) == 600 // 64


@pytest.mark.slow
def test_many_sizes_compile_little_and_each_gets_the_map_it_gets_alone(model_file, photos, rng):
    localizer, compilations = Localizer.load(model_file), []
    sizes = zip(rng.permutation(640)[:60] + 1, rng.permutation(640)[:60] + 1, strict=True)
    large = np.tile(photos[0], (2, 1, 1))
    images = [large[:height, :width] for height, width in sizes]
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compilations.append(name)
    )
    together = [found.levels for found in localizer.each(images)]
    assert 0 < compilations.count("/jax/core/compile/backend_compile_duration") <= 9
    for image, levels in list(zip(images, together, strict=True))[::6]:
        np.testing.assert_array_equal(localizer(image).levels, levels)


@pytest.mark.slow
def test_eight_devices_do_one_photos_work_and_give_one_devices_maps(model_file):
    code = """
import json, sys
import numpy as np
from mfcn_jax import Localizer
localizer, batches = Localizer.load(sys.argv[1]), []
engine = localizer.predictor.engine
def forward(images, real=engine.forward):
    batches.append([len(images), len((logits := real(images)).sharding.device_set)])
    return logits
engine.forward = forward
images = np.random.default_rng(0).integers(256, size=(15, 40, 50, 3), dtype=np.uint8)
alone = [localizer(image).probability for image in images]
together = [found.probability for found in localizer.each(images)]
print(json.dumps([batches, float(abs(np.subtract(alone, together)).max())]))
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", code, model_file], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    batches, difference = json.loads(done.stdout)
    assert batches == [[1, 1]] * 15 + [[8, 8]] * 2 and difference < 1e-5
