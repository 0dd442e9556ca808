"""Samples as TFDS records, prepared on first use and again when the files change."""

import contextlib
import dataclasses
import hashlib
import io
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from filelock import FileLock

from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import notice, track


class MfcnSamples(tfds.core.GeneratorBasedBuilder):
    """Record i holds the unchanged bytes of sample i's files, or none if they are unusable."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, samples: list[Sample], fingerprint: str, data_dir: Path) -> None:
        self._samples = samples
        config = tfds.core.BuilderConfig(name=fingerprint, version=self.VERSION)
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # TFDS's own image feature would encode the pixels again, and lose their traces.
        file = tfds.features.Tensor(shape=(), dtype=np.bytes_)
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict({"image": file, "mask": file}),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"samples": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        unusable, digest, count = {}, hashlib.sha256(), len(self._samples)
        results = track(attempt_each(_checked_bytes, self._samples), "Preparing", count)
        for index, (sample, record) in enumerate(results):
            if isinstance(record, InputError):
                unusable[str(index)] = Excluded.of(sample.image, record)
                record = {"image": b"", "mask": b""}
            for part in (
                record["image"],
                record["mask"],
                ascii((sample.rule, sample.group)).encode(),
            ):
                digest.update(part)
            # TFDS sorts in buckets of the 128-bit key range, and holds one bucket in memory.
            yield index * (2**128 // count), record
        self.info.metadata.update(unusable=unusable, digest=digest.hexdigest())


def _checked_bytes(sample: Sample) -> dict[str, bytes]:
    sample.read()
    mask = Path(sample.mask).read_bytes() if sample.mask else b""
    return {"image": Path(sample.image).read_bytes(), "mask": mask}


@dataclasses.dataclass(frozen=True)
class Records:
    """A prepared dataset.

    Attributes:
        dataset: the samples that proved usable.
        folder: where the records are.
        digest: of the files' contents, whatever their paths and dates.
    """

    dataset: Dataset
    folder: str
    digest: str
    _source: Any
    _positions: dict[str, int]

    def read(self, sample: Sample) -> dict[str, bytes]:
        """The bytes of the sample's `image` and `mask`."""
        return self._source[self._positions[sample.image]]


def _fingerprint(samples: list[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(
            ascii((sample.tampered, sample.image, sample.mask, sample.rule, sample.group)).encode()
        )
        for path in filter(None, (sample.image, sample.mask)):
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(path)
                digest.update(
                    f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
                )
    return digest.hexdigest()[:20]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """TFDS prints to stdout, which is for results, and warns of every new dataset."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    tfds.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def prepare(dataset: Dataset, root: Path | None = None) -> Records:
    """The records of a dataset, by default under `TFDS_DATA_DIR`. Safe to call concurrently."""
    root = root or Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    fingerprint = _fingerprint(dataset.samples)
    folder = root / MfcnSamples.name / fingerprint
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"), _quiet():
        builder = MfcnSamples(dataset.samples, fingerprint, root)
        if not builder.is_prepared():
            notice(f"Preparing {len(dataset)} images of {dataset.name} in {folder}")
            # TFDS renames its work into place when it is whole. These are from killed processes.
            for unfinished in folder.glob("incomplete*"):
                shutil.rmtree(unfinished)
            options = tfds.download.DownloadConfig(manual_dir=root, try_download_gcs=False)
            builder.download_and_prepare(download_config=options)
    unusable, samples = builder.info.metadata["unusable"], dataset.samples
    usable = {s.image: i for i, s in enumerate(samples) if str(i) not in unusable}
    excluded = [Excluded(*entry) for entry in unusable.values()]
    if not usable:
        raise InputError(f"{dataset.path} has no usable image: {excluded[0].reason}")
    kept = [samples[i] for i in usable.values()]
    dataset = dataclasses.replace(dataset, samples=kept, excluded=dataset.excluded + excluded)
    source = builder.as_data_source(split="samples")
    return Records(dataset, str(builder.data_dir), builder.info.metadata["digest"], source, usable)
