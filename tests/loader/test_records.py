import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mfcn_jax import open_dataset
from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.loader import stream as loader
from mfcn_jax.loader.records import prepare
from mfcn_jax.loader.windows import labelled_window


def test_records_keep_bytes_and_follow_the_files(tmp_path, splices, save, capsys):
    root = shutil.copytree(splices, tmp_path / "data")
    with (root / "images/s1.png").open("ab") as file:
        file.write(b"\0\0")
    (root / "images/s2.png").write_bytes((root / "images/s2.png").read_bytes()[:200])
    first = prepare(open_dataset(root))
    assert first.folder.rsplit("/", 1)[0] in capsys.readouterr().err
    assert [(e.path, e.unreadable) for e in first.dataset.excluded] == [
        (str(root / "images/s2.png"), True)
    ]
    for sample in first.dataset:
        assert first.read(sample)["image"] == Path(sample.image).read_bytes()
    assert prepare(open_dataset(root)).dataset == first.dataset and not capsys.readouterr().err
    save(root / "masks/s3.png", np.zeros((72, 80), np.uint8))
    assert prepare(open_dataset(root)).digest != first.digest


def test_an_interrupted_preparation_is_not_taken_for_finished(tmp_path, splices, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mfcn_jax.loader.records._checked_bytes", interrupt)
        prepare(open_dataset(splices), tmp_path)
    records = prepare(open_dataset(splices), tmp_path)
    assert all(records.read(sample)["image"] for sample in records.dataset)


def test_several_processes_may_prepare_at_once(start_mfcn, tmp_path, splices):
    runs = [
        start_mfcn("data", "prepare", splices, "--json", env={"TFDS_DATA_DIR": str(tmp_path)})
        for _ in "ab"
    ]
    printed = [run.communicate() for run in runs]
    assert [json.loads(out)["tampered"] for out, _ in printed] == [23, 23]
    assert sum("Preparing" in err for _, err in printed) == 1


def test_sources_mix_by_weight_and_the_stream_resumes(splices):
    records = prepare(open_dataset(splices))
    tampered, authentic = records.dataset.samples[:23], records.dataset.samples[23:25]
    stream = loader.examples(
        [loader.Source(records, tampered, 1), loader.Source(records, authentic, 3)], 80, (), 0
    )
    with contextlib.closing(loader.batches(stream, 8)) as batches:
        labels = np.stack([next(batches).label for _ in range(5)])
    assert (labels == 1).any((2, 3)).mean() == 0.25
    with contextlib.closing(loader.batches(stream, 8, start=3)) as batches:
        np.testing.assert_array_equal(next(batches).label, labels[3])


@pytest.mark.parametrize("size", [(10, 200), (2000, 3000)])
def test_windows_have_one_shape_and_mark_their_padding(rng, size):
    image, label = labelled_window(
        np.zeros((*size, 3), np.uint8), np.ones(size, bool), 64, (384,), rng
    )
    assert image.shape == (64, 64, 3)
    assert (label == PADDING).sum() == max(0, 64 - size[0]) * 64 == (label != 1).sum()
