"""Datasets and photos in a bucket."""

import numpy as np

from mfcn_jax import open_dataset
from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import encode_png

IMAGE = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
MASK = IMAGE[..., 0] > 200


def test_a_folder_and_its_manifests_read_as_local_ones(bucket, tmp_path):
    for name, values in ("images/a[1]", IMAGE), ("masks/a[1]", MASK), ("authentic/b", IMAGE):
        paths.write_bytes(f"{bucket}/set/{name}.png", encode_png(values))
    dataset = open_dataset(f"{bucket}/set/")
    assert (dataset.name, dataset.tampered, dataset.authentic) == ("set", 1, 1)
    for found, expected in zip(dataset[0].read(), (IMAGE, MASK), strict=True):
        np.testing.assert_array_equal(found, expected)
    for manifest in f"{bucket}/run/m.csv", tmp_path / "m.csv":
        write_manifest(manifest, dataset)
        assert open_dataset(manifest).samples == dataset.samples
    assert len(open_photos(f"{bucket}/set")) == len(find_images([f"{bucket}/set"])[0]) == 3
    before = dataset[0].stamp()
    paths.write_bytes(dataset[0].mask, encode_png(~MASK))
    assert dataset[0].stamp() != before


def test_a_tfds_dataset_is_read_from_a_bucket(bucket, tmp_path, monkeypatch):
    from tests.datasets.test_tfds import EXPECTED, contents, prepare

    for file in prepare(tmp_path).iterdir():
        paths.write_bytes(f"{bucket}/my_splices/1.2.0/{file.name}", file.read_bytes())
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    assert contents(open_dataset(f"{bucket}/my_splices#train")) == EXPECTED
