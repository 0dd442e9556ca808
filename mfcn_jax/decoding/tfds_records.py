"""The images inside a prepared TFDS dataset, by name and without TensorFlow.

A name is `SHARD/FEATURE/TITLE-INDEX.tfds`: the file that holds the record, the feature's key, and
the record's place in that file. It is plain text, so it goes wherever a path does. No TFDS builder
is made, because builders may look for the dataset online.
"""

import functools
import hashlib
import io
import json
import os
import struct
import threading
import urllib.parse
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mfcn_jax.errors import InputError, Unreadable
from mfcn_jax.storage import paths

if TYPE_CHECKING:
    from tensorflow_datasets.core.features import FeaturesDict

SUFFIX = ".tfds"
FORMATS = ("array_record", "tfrecord")
_opening = threading.Lock()


def data_dir() -> str:
    """Where TFDS keeps prepared datasets."""
    return os.path.expanduser(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def record_name(shard: str, feature: str, title: str, index: int) -> str:
    return paths.join(shard, urllib.parse.quote(feature, safe=""), f"{title}-{index:06}{SUFFIX}")


def is_record(path: str) -> bool:
    return path.endswith(SUFFIX) and path.removesuffix(SUFFIX).rpartition("-")[2].isdecimal()


def shard_of(name: str) -> str:
    """The file that holds a record."""
    return paths.parent(paths.parent(name))


def features_of(folder: str) -> "FeaturesDict":
    """The features of the dataset that is prepared in `folder`."""
    return _features(paths.read_bytes(paths.join(folder, "features.json")))


@functools.lru_cache(16)
def _features(description: bytes) -> "FeaturesDict":
    from tensorflow_datasets.core import features

    return features.FeatureConnector.from_json(json.loads(description))


def read(name: str) -> bytes:
    """The feature as an image file: its own bytes, or a lossless file of a tensor's values.

    Empty if the record has no value for it.
    """
    shard, key = shard_of(name), urllib.parse.unquote(paths.name(paths.parent(name)))
    index = int(name.removesuffix(SUFFIX).rpartition("-")[2])
    try:
        with _opening:
            features, record = _open_shard(shard, paths.stat(shard), os.getpid())
        return _as_file(features, key, record(index))
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # From protobuf, ArrayRecord or TFDS, each with its own classes.
        raise Unreadable(f"{name} cannot be read: {error}") from error


def _as_file(features: "FeaturesDict", key: str, record: bytes) -> bytes:
    from tensorflow_datasets.core import features as kinds
    from tensorflow_datasets.proto import tf_example_pb2

    feature = features[key]
    stored = tf_example_pb2.Example.FromString(record).features.feature
    if isinstance(feature, kinds.Image) or feature.shape == ():
        content = b"".join(stored[key].bytes_list.value[:1])
        if not content or feature.np_dtype != np.float32:
            return content
        # TFDS keeps the four bytes of each float as the channels of a PNG.
        values = np.asarray(Image.open(io.BytesIO(content), formats=["PNG"])).view(np.float32)
    else:
        alone = tf_example_pb2.Example()
        for part in stored:  # A tensor of varying shape is stored in several parts.
            if part == key or part.startswith(f"{key}/"):
                alone.features.feature[part].CopyFrom(stored[part])
        only = kinds.FeaturesDict({key: feature})
        values = only.deserialize_example_np(alone.SerializeToString())[key]
    return _lossless(values[..., 0] if values.shape[2:] == (1,) else values)


def _lossless(values: np.ndarray) -> bytes:
    import tifffile

    file = io.BytesIO()
    colour = values.ndim == 3 and values.shape[2] > 2
    tifffile.imwrite(file, values, photometric="rgb" if colour else "minisblack", metadata=None)
    return file.getvalue()


@functools.lru_cache(256)
def _open_shard(
    shard: str, _version: paths.Stat, _process: int
) -> tuple["FeaturesDict", Callable[[int], bytes]]:
    """The features, and a function from an index to a record that any thread may call."""
    local = _local_copy(shard, _version) if paths.is_url(shard) else shard
    reader = _array_records if ".array_record" in paths.name(shard) else _tf_records
    return features_of(paths.parent(shard)), reader(local)


def _local_copy(shard: str, version: paths.Stat) -> str:
    """Records are read in any order, so a remote shard is fetched once for all processes."""
    if paths.is_url(root := data_dir()):
        root = os.path.expanduser("~/tensorflow_datasets")
    digest = hashlib.sha256(ascii((shard, version)).encode()).hexdigest()[:32]
    copy = os.path.join(root, "mfcn_shards", digest)
    if not os.path.exists(copy):
        paths.make_folder(os.path.dirname(copy))
        paths.write_bytes(copy, paths.read_bytes(shard))
    return copy


def _array_records(path: str) -> Callable[[int], bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    turn = threading.Lock()

    def record(index: int) -> bytes:
        with turn:
            return reader.read([index])[0]

    return record


def _tf_records(path: str) -> Callable[[int], bytes]:
    """Each record is its length in 8 bytes, a checksum in 4, its bytes, and another checksum."""
    spans, position, size = [], 0, os.path.getsize(path)
    with open(path, "rb", buffering=0) as file:
        while position + 16 <= size:
            file.seek(position)
            (length,) = struct.unpack("<Q", file.read(8))
            if position + length + 16 <= size:
                spans.append((position + 12, length))
            position += length + 16

    def record(index: int) -> bytes:
        if index >= len(spans):
            raise ValueError(f"its shard ends after {len(spans)} records")
        with open(path, "rb") as file:
            file.seek(spans[index][0])
            return file.read(spans[index][1])

    return record
