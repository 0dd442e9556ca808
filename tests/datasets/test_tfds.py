import io
import json
import pickle
import socket
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from mfcn_jax import InputError, evaluate, open_dataset
from mfcn_jax.datasets.manifests import write_manifest

IMAGES = np.random.default_rng(0).integers(256, size=(5, 40, 48, 3), dtype=np.uint8)
MASKS = IMAGES[..., :1] > np.array([128, 128, 128, 255, 255]).reshape(5, 1, 1, 1)


def png(values):
    Image.fromarray(values.squeeze()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


MASK_FEATURES = {
    "image": (tfds.features.Image(shape=(None, None, 1)), lambda m: png(m.astype("u1"))),
    "tensor": (tfds.features.Tensor(shape=(40, 48, 1), dtype=np.bool_), lambda m: m),
    "packed": (
        tfds.features.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib"),
        lambda m: m[..., 0] * np.uint8(255),
    ),
}


@tfds.core.registered.skip_registration()
def prepare(data_dir, kind="image", splits=("train",)):
    feature, encode = MASK_FEATURES[kind]

    class MySplices(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.2.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "mask": feature, "id": np.int64}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {name: self._generate_examples(2 * (name == "test")) for name in splits}

        def _generate_examples(self, start):
            for i in range(start, 5):
                yield i, {"image": png(IMAGES[i]), "mask": encode(MASKS[i]), "id": i}

    builder = MySplices(data_dir=data_dir, file_format="array_record")
    options = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=options)
    return data_dir / "my_splices/1.2.0"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("a host was contacted")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def contents(dataset):
    return sorted((*(a.tobytes() for a in s.read()), s.tampered) for s in dataset)


EXPECTED = sorted((i.tobytes(), m.tobytes(), m.any()) for i, m in zip(IMAGES, MASKS, strict=True))


@pytest.mark.parametrize("kind", MASK_FEATURES)
def test_records_are_read_as_they_were_written(tmp_path, kind):
    dataset = open_dataset(prepare(tmp_path, kind))
    assert contents(pickle.loads(pickle.dumps(dataset))) == EXPECTED
    assert {s.image_bytes() for s in dataset} == set(map(png, IMAGES)) and dataset[0].stamp() != "|"
    write_manifest(tmp_path / "m.csv", dataset)
    assert open_dataset(tmp_path / "m.csv").samples == dataset.samples


def test_tfrecord_files_are_read_and_a_cut_one_costs_only_its_lost_records(tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader

    # TFDS needs TensorFlow to write this format, so the records are framed here.
    folder = prepare(tmp_path)
    for shard in sorted(folder.glob("*.array_record-*")):
        records = ArrayRecordReader(str(shard)).read_all()
        content = b"".join(struct.pack("<Q4x", len(r)) + r + bytes(4) for r in records)
        (last := shard.with_name(shard.name.replace("array_record", "tfrecord"))).write_bytes(
            content
        )
        shard.unlink()
    info = json.loads((folder / "dataset_info.json").read_text()) | {"fileFormat": "tfrecord"}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert contents(open_dataset(folder)) == EXPECTED
    last.write_bytes(content[:-10])
    dataset = open_dataset(folder)
    assert len(dataset) == 4 and dataset.excluded[0].unreadable


def test_a_dataset_is_found_by_name_and_its_split_must_be_chosen(tmp_path, monkeypatch, mfcn):
    prepare(tmp_path, splits=("train", "test"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match="add #train or #test"):
        open_dataset("my_splices")
    assert contents(open_dataset("my_splices:1.2.0#train")) == EXPECTED
    result = json.loads(mfcn("data", "audit", "my_splices#test", "--json").out)
    assert (result["tampered"], result["authentic"]) == (1, 2)
    assert evaluate("my_splices#train", lambda image: image[..., 0] > 128).pixel["f1"] == 1
