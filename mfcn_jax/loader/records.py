"""Samples as TFDS records, prepared on first use and again when the files change."""

import dataclasses
import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from array_record.python.array_record_data_source import ArrayRecordDataSource
from jaxtyping import Bool, Int

from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.decoding.images import DECODER_VERSION
from mfcn_jax.decoding.masks import OBJECTS
from mfcn_jax.errors import InputError
from mfcn_jax.loader import cache
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import notice, track

Record = dict[str, bytes]
"""`image` is the file, unchanged. `mask` is packed ground truth, or a photo's file of objects."""

VERSION = "2.0.0"


class RecordSource(Protocol):
    def __getitem__(self, position: int) -> Record: ...


def unpack_mask(packed: bytes, height: int, width: int) -> Bool[np.ndarray, "h w"]:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8), count=height * width)
    return bits.reshape(height, width).view(bool)


def _record(sample: Sample, mask: Bool[np.ndarray, "h w"]) -> Record:
    # Deciding what a mask file means takes longer than decoding its JPEG, so that is done once.
    if sample.rule == OBJECTS or not sample.mask:
        truth = sample.mask_bytes() or b""
    else:
        truth = zlib.compress(np.packbits(mask).tobytes(), 1)
    return {"image": sample.image_bytes(), "mask": truth}


def _inspect(sample: Sample) -> tuple[Record, bytes, str, tuple[int, ...]]:
    image, mask = sample.read()
    return _record(sample, mask), sample.mask_bytes() or b"", pixel_digest(image), mask.shape


def _read_all(samples: Sequence[Sample], facts: dict[str, Any]) -> Iterator[Record]:
    """Each sample's record, empty if it is unusable. At the end `facts` describes them all."""
    whole, unusable, digests, sizes = hashlib.sha256(), {}, [], []
    results = attempt_each(_inspect, samples, pixels=Sample.pixel_count)
    for index, (sample, result) in enumerate(track(results, "Preparing", len(samples))):
        if isinstance(result, InputError):
            unusable[str(index)] = Excluded.of(sample.image, result)
            result = {"image": b"", "mask": b""}, b"", "", (0, 0)
        record, mask_file, digest, size = result
        # Runs store this digest, so what goes into it must stay as it is.
        for part in record["image"], mask_file, ascii((sample.rule, sample.group)).encode():
            whole.update(part)
        digests.append(digest)
        sizes.append(size)
        yield record
    facts.update(unusable=unusable, digest=whole.hexdigest(), pixel_digests=digests, sizes=sizes)


class _Shard:
    """The records that TFDS wrote. Grain's data source is this one, but Grain imports JAX."""

    def __init__(self, folder: Path) -> None:
        (file,) = (path for path in folder.iterdir() if ".array_record" in path.name)
        self._source = ArrayRecordDataSource([str(file)])

    def __getitem__(self, position: int) -> Record:
        from tensorflow_datasets.proto import tf_example_pb2  # Slow, and often not needed.

        features = tf_example_pb2.Example.FromString(self._source[position]).features.feature
        return {name: features[name].bytes_list.value[0] for name in ("image", "mask")}


@dataclasses.dataclass(frozen=True)
class _Files:
    """The same records, made from the files each time, for when there is nowhere to keep them."""

    samples: list[Sample]
    sizes: list[tuple[int, int]]

    def __getitem__(self, position: int) -> Record:
        sample = self.samples[position]
        return _record(sample, sample.read_mask(tuple(self.sizes[position])))


@dataclasses.dataclass(frozen=True)
class Records:
    """A prepared dataset.

    Attributes:
        dataset: the samples that proved usable.
        folder: where the records are, or None if they could not be written.
        digest: of the files' contents, whatever their paths and dates.
        source: the records by position, for this process or for another.
        positions: of the usable samples, by the path of their image.
        sizes, pixel_digests: (height, width) and `pixel_digest`, by position.
    """

    dataset: Dataset
    folder: Path | None
    digest: str
    source: RecordSource = dataclasses.field(repr=False)
    positions: dict[str, int] = dataclasses.field(repr=False)
    sizes: Int[np.ndarray, "records 2"] = dataclasses.field(repr=False)
    pixel_digests: list[str] = dataclasses.field(repr=False)

    @cached_property
    def known(self) -> list[tuple[Sample, str]]:
        """Each usable sample with its `pixel_digest`."""
        return [(s, self.pixel_digests[self.positions[s.image]]) for s in self.dataset.samples]


def _fingerprint(samples: list[Sample]) -> str:
    digest = hashlib.sha256(str(DECODER_VERSION).encode())
    for s in samples:
        digest.update(ascii((s.tampered, s.image, s.mask, s.rule, s.group, s.stamp())).encode())
    return digest.hexdigest()[:20]


def _write(dataset: Dataset, folder: Path) -> None:
    from mfcn_jax.loader.builder import write_records  # TFDS takes a second to import.

    notice(f"Preparing {len(dataset)} images of {dataset.name} in {folder.parent}")
    write_records(partial(_read_all, dataset.samples), folder)


def prepare(dataset: Dataset, root: Path | None = None, required: bool = False) -> Records:
    """The records of a dataset, by default under `TFDS_DATA_DIR`. Safe to call concurrently.

    Where they cannot be written the files are read in their place, unless records are `required`.
    """
    samples, root = dataset.samples, root or cache.default_root()
    wanted = root / "mfcn_samples" / _fingerprint(samples) / VERSION
    folder: Path | None = wanted.parent
    try:
        cache.ensure(wanted, partial(_write, dataset, wanted))
        facts = json.loads((wanted / "metadata.json").read_bytes())
        source: RecordSource = _Shard(wanted)
    except OSError as error:
        problem = f"prepared data cannot be written in {root}: {error.strerror or error}"
        if required:
            raise InputError(problem) from error
        notice(f"Reading the files themselves, which is slower, because {problem}")
        folder, facts = None, {}
        for _ in _read_all(samples, facts):
            pass
        source = _Files(samples, facts["sizes"])
    usable = {s.image: i for i, s in enumerate(samples) if str(i) not in facts["unusable"]}
    excluded = [Excluded(*entry) for entry in facts["unusable"].values()]
    if not usable:
        raise InputError(f"{dataset.path} has no usable image: {excluded[0].reason}")
    kept = [samples[i] for i in usable.values()]
    dataset = dataclasses.replace(dataset, samples=kept, excluded=dataset.excluded + excluded)
    sizes = np.array(facts["sizes"])
    return Records(dataset, folder, facts["digest"], source, usable, sizes, facts["pixel_digests"])
