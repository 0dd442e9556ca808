import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mfcn_jax import InputError, open_dataset
from mfcn_jax.loader.records import prepare, unpack_mask


def assert_whole(records):
    for sample in records.dataset:
        record, mask = records.source[records.positions[sample.image]], sample.read()[1]
        assert record["image"] == Path(sample.image).read_bytes()
        if sample.mask:
            np.testing.assert_array_equal(unpack_mask(record["mask"], *mask.shape), mask)


def test_records_keep_bytes_and_follow_the_files(tmp_path, splices, save, capsys):
    root = shutil.copytree(splices, tmp_path / "data")
    with (root / "images/s1.png").open("ab") as file:
        file.write(b"\0\0")
    (root / "images/s2.png").write_bytes((root / "images/s2.png").read_bytes()[:200])
    first = prepare(open_dataset(root), tmp_path / "cache [1]")
    assert str(first.folder) in capsys.readouterr().err
    assert [(e.path, e.unreadable) for e in first.dataset.excluded] == [
        (str(root / "images/s2.png"), True)
    ]
    assert_whole(first)
    again = prepare(open_dataset(root), tmp_path / "cache [1]")
    assert again.dataset == first.dataset and not capsys.readouterr().err
    save(root / "masks/s3.png", np.zeros((72, 80), np.uint8))
    assert prepare(open_dataset(root)).digest != first.digest


def test_tfds_reads_the_records(splices):
    import tensorflow_datasets as tfds

    records = prepare(open_dataset(splices))
    source = tfds.builder_from_directory(records.folder / "2.0.0").as_data_source("samples")
    assert len(source) == 35 and source[4]["image"] == records.source[4]["image"]


def test_an_interrupted_preparation_is_not_taken_for_finished(tmp_path, splices, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mfcn_jax.loader.records._inspect", interrupt)
        prepare(open_dataset(splices), tmp_path)
    assert_whole(prepare(open_dataset(splices), tmp_path))


@pytest.mark.parametrize("name", ["*array_record*", "metadata.json", "seal.json"])
def test_damaged_records_are_made_again(tmp_path, splices, name):
    (file,) = prepare(open_dataset(splices), tmp_path).folder.glob(f"2.0.0/{name}")
    os.truncate(file, file.stat().st_size // 2)
    assert_whole(prepare(open_dataset(splices), tmp_path))


def test_finished_records_are_only_read(tmp_path, splices, monkeypatch):
    prepare(open_dataset(splices), tmp_path)
    monkeypatch.setattr("mfcn_jax.loader.cache.hold", None)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert_whole(prepare(open_dataset(splices), tmp_path))
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_without_a_cache_the_files_are_read(tmp_path, splices, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cached = prepare(open_dataset(splices))
    monkeypatch.setattr("mfcn_jax.loader.builder.write_records", full)
    direct = prepare(open_dataset(splices), tmp_path)
    assert "No space left" in capsys.readouterr().err
    assert (direct.folder, direct.digest, direct.known) == (None, cached.digest, cached.known)
    assert_whole(direct)
    with pytest.raises(InputError, match="No space left"):
        prepare(open_dataset(splices), tmp_path, required=True)


def test_a_cache_whose_name_is_not_utf_8_is_done_without(tmp_path, splices):
    records = prepare(open_dataset(splices), tmp_path / os.fsdecode(b"caf\xe9"))
    assert records.folder is None
    assert_whole(records)


@pytest.mark.slow
def test_several_processes_may_prepare_at_once(start_mfcn, tmp_path, splices):
    runs = [
        start_mfcn("data", "prepare", splices, "--json", env={"TFDS_DATA_DIR": str(tmp_path)})
        for _ in "ab"
    ]
    printed = [run.communicate() for run in runs]
    assert [(json.loads(out)["tampered"], json.loads(out)["stored"]) for out, _ in printed] == [
        (23, 1)
    ] * 2
    for word in "Preparing", "Decoding":
        assert sum(word in err for _, err in printed) == 1
