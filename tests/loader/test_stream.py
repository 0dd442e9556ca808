import collections
import contextlib
import os
import shutil
import signal
import types

import jax
import numpy as np
import pytest

from mfcn_jax import InputError, open_dataset
from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.loader.entries import NO_MASK
from mfcn_jax.loader.reading import batches
from mfcn_jax.loader.records import prepare
from mfcn_jax.loader.stream import Source, examples
from mfcn_jax.loader.windows import cut_window


def whole(dataset, root=None, forged=False):
    records = prepare(dataset, root)
    return Source(records, records.dataset.samples, 1, forged)


def take(stream, count=4, size=8, start=0, workers=0):
    with contextlib.closing(batches(stream, size, start, workers)) as found:
        return [next(found) for _ in range(count)]


def pixels_file(root):
    (file,) = root.glob("mfcn_samples/*/store-*/pixels.bin")
    return file


def test_every_route_gives_the_same_batches(splices, tmp_path):
    sources = [
        whole(open_dataset(splices), tmp_path),
        whole(open_photos(splices / "images", splices / "masks"), tmp_path, forged=True),
    ]
    none, part, every = (
        examples(sources, 56, (40, 76), 3, 0.5, store_bytes=budget) for budget in (0, 2e5, None)
    )
    assert (none.stored, every.stored) == (0, 1) and 0.1 < part.stored < 0.6
    expected = take(none, size=70)
    assert 0 < expected[0].forged.mean() < 1 and expected[0].donor[..., 3].any()
    np.testing.assert_equal(take(every, size=70), expected)
    np.testing.assert_equal(take(part, size=70), expected)
    np.testing.assert_equal(take(part, size=70, workers=2), expected)


def test_a_stored_crop_is_not_decoded(splices, monkeypatch):
    stream = examples([whole(open_dataset(splices))], 64, (), 0)
    monkeypatch.setattr("mfcn_jax.loader.entries.read_image", None)
    monkeypatch.setattr("mfcn_jax.loader.records._Shard.__getitem__", None)
    assert take(stream)[-1].image.any()


def test_a_crop_and_its_label_come_from_one_place(tmp_path, save, rng):
    for index in range(3):
        mask = rng.random((90 + index, 120)) < 0.5
        save(tmp_path / f"images/{index}.png", np.dstack([mask * np.uint8(200)] * 3))
        save(tmp_path / f"masks/{index}.png", mask)
    for batch in take(examples([whole(open_dataset(tmp_path))], 40, (), 0)):
        np.testing.assert_array_equal(batch.image[..., 1] // 200, batch.label)


def test_each_epoch_has_every_sample_once_in_a_new_order(splices):
    source = whole(open_dataset(splices))
    images = take(examples([source], 80, (), 5), count=2, size=35)
    first, second = ([image.tobytes() for image in batch.image] for batch in images)
    assert len(set(first)) == 35 and set(first) == set(second) and first != second


def test_sources_mix_by_weight_and_the_stream_resumes(splices):
    records = prepare(open_dataset(splices))
    tampered, authentic = records.dataset.samples[:23], records.dataset.samples[23:25]
    stream = examples([Source(records, tampered, 1), Source(records, authentic, 3)], 80, (), 0)
    labels = np.stack([batch.label for batch in take(stream, 5)])
    assert (labels == 1).any((2, 3)).mean() == 0.25
    np.testing.assert_array_equal(take(stream, 1, start=3)[0].label, labels[3])


def test_each_process_reads_its_own_part_of_a_batch(splices, monkeypatch):
    stream = examples([whole(open_dataset(splices))], 48, (), 0)
    expected = take(stream, 2, start=5)
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    monkeypatch.setattr(jax, "process_index", lambda: 3)
    for part, batch in zip(take(stream, 2, start=5), expected, strict=True):
        np.testing.assert_array_equal(part.image, batch.image[6:])


def test_memory_is_used_again_but_never_while_a_batch_is_held(splices):
    stream = examples([whole(open_dataset(splices))], 48, (), 0)
    with contextlib.closing(batches(stream, 8, workers=0)) as found:
        view, on_device = next(found).label[2:], jax.device_put(next(found).image)
        kept = view.copy(), np.array(on_device)
        places = collections.Counter(next(found).image.ctypes.data for _ in range(60))
    assert len(places) <= found.ahead + 2
    np.testing.assert_equal((view, np.array(on_device)), kept)


def test_the_store_keeps_to_its_budget_and_to_the_free_space(splices, tmp_path, monkeypatch):
    source = whole(open_dataset(splices), tmp_path)

    def stored(free, budget=None):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=free))
        return examples([source], 48, (), 0, store_bytes=budget).stored

    assert stored(free=10**9) == 0 and not list(tmp_path.rglob("pixels.bin"))
    assert 0 < stored(free=2 * 10**9 + 100_000) < 0.2
    assert 80_000 < pixels_file(tmp_path).stat().st_size <= 100_000
    assert stored(free=10**12, budget=300_000) < 0.5
    assert 280_000 < pixels_file(tmp_path).stat().st_size <= 300_000
    assert stored(free=10**12) == 1


@pytest.mark.parametrize("damage", ["cut", "overwritten", "gone"])
def test_a_damaged_store_is_made_again(splices, tmp_path, capsys, damage):
    source = whole(open_dataset(splices), tmp_path)
    expected, file = take(examples([source], 80, (), 0), 5), pixels_file(tmp_path)
    status = file.stat()
    if damage == "gone":
        file.unlink()
    else:
        file.write_bytes(bytes(status.st_size if damage == "overwritten" else 1000))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    stream = examples([source], 80, (), 0)
    assert stream.stored == 1 and "is damaged" in capsys.readouterr().err
    np.testing.assert_equal(take(stream, 5), expected)


def test_the_store_of_changed_files_replaces_the_old_one(splices, tmp_path, save):
    data = shutil.copytree(splices, tmp_path / "data")
    examples([whole(open_dataset(data), tmp_path)], 80, (), 0)
    save(data / "images/s1.png", np.full((72, 80, 3), 7, np.uint8))
    stream = examples([whole(open_dataset(data), tmp_path)], 80, (), 0)
    assert (take(stream, 1, 35)[0].image == 7).all((1, 2, 3)).sum() == 1
    assert pixels_file(tmp_path)


@pytest.mark.slow
def test_workers_outlast_a_signal_to_the_job_and_a_dead_one_is_named(splices):
    import psutil

    before = set(psutil.Process().children())
    stream = examples([whole(open_dataset(splices))], 48, (), 0)
    with contextlib.closing(batches(stream, 8, workers=1)) as found:
        found.wait_until_ready()
        (worker,) = set(psutil.Process().children()) - before
        worker.send_signal(signal.SIGTERM)
        np.testing.assert_equal([next(found) for _ in range(20)], take(stream, 20))
        worker.kill()
        with pytest.raises(InputError, match="loader process ended with status -9"):
            [next(found) for _ in range(20)]
    assert not worker.is_running()


@pytest.mark.parametrize("size", [(10, 200), (200, 30), (300, 400)])
@pytest.mark.parametrize("label", [0, 1])
def test_windows_have_one_shape_and_mark_their_padding(rng, size, label):
    image, found = np.full((64, 64, 3), 9, np.uint8), np.full((64, 64), 9, np.uint8)
    mask = np.ones(size, np.uint8) if label else NO_MASK
    cut_window(np.zeros((*size, 3), np.uint8), mask, rng, image, found)
    assert not image.any()
    assert (found == PADDING).sum() == max(0, 64 - min(size)) * 64 == (found != label).sum()
