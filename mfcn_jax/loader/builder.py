"""The TFDS builder that writes a dataset's records."""

import contextlib
import errno
import io
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

Generator = Callable[[dict[str, Any]], Iterator[dict[str, bytes]]]
"""Gives the records, and then fills the dictionary with the dataset's metadata."""


class _Uncompressed(tfds.core.writer.ExampleWriter):
    """TFDS would compress each record. Inflating a TIFF then takes longer than decoding it."""

    def write(self, path: os.PathLike[str], examples: Iterable[tuple[int, bytes]]) -> None:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        for _, example in examples:
            writer.write(example)
        writer.close()


class MfcnSamples(tfds.core.dataset_builder.ShardBasedBuilder):
    """One shard in the order given. TFDS's usual builder would buffer a gigabyte to sort it."""

    def __init__(self, generate: Generator, folder: Path) -> None:
        self._generate = generate
        config = tfds.core.BuilderConfig(name=folder.parent.name, version=folder.name)
        super().__init__(data_dir=folder.parents[2], config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # TFDS's own image feature would encode the pixels again, and lose their traces.
        file = tfds.features.Tensor(shape=(), dtype=np.bytes_)
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict({"image": file, "mask": file}),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _example_writer(self) -> _Uncompressed:
        return _Uncompressed(self.info.file_format)

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, list[Callable]]:
        return {"samples": [self._examples]}

    def _examples(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        for index, record in enumerate(self._generate(self.info.metadata)):
            yield index, record
            record.clear()  # TFDS keeps every record of a shard, only to count them afterwards.


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """TFDS prints to stdout, which is for results, and warns of every new dataset."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def write_records(generate: Generator, folder: Path) -> None:
    """Write `folder`, which is DATA_DIR/mfcn_samples/CONFIG/VERSION, or raise `OSError`."""
    if str(folder).encode(errors="replace") != os.fsencode(folder):
        raise OSError(errno.EINVAL, "ArrayRecord needs a path in UTF-8", str(folder))
    options = tfds.download.DownloadConfig(manual_dir=folder.parent, try_download_gcs=False)
    try:
        with _quiet():
            MfcnSamples(generate, folder).download_and_prepare(download_config=options)
    except RuntimeError as error:  # This is how ArrayRecord reports a full disk.
        raise OSError(errno.EIO, str(error), str(folder)) from error
    finally:
        for unfinished in folder.parent.glob("incomplete*"):  # Those of killed processes too.
            shutil.rmtree(unfinished, ignore_errors=True)
