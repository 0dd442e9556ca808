"""A user's own prepared TFDS dataset, with a feature for the image and one for its mask."""

import json
import re

from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.decoding import tfds_records
from mfcn_jax.decoding.masks import read_mask
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage import paths
from mfcn_jax.terminal import track

LAYOUT = "TFDS"
_INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_NAME = re.compile(r"(?P<name>\w+(?:/[\w.-]+)?)(?::(?P<version>\d+\.\d+\.\d+))?", re.ASCII)
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_MASK_FEATURES = ("mask", "segmentation_mask", "segmentation")


def find_by_name(text: str) -> str | None:
    """The folder of `name[/config][:version]` under `TFDS_DATA_DIR`, if there is one."""
    if not (name := _NAME.fullmatch(text)):
        return None
    folder = paths.join(tfds_records.data_dir(), *filter(None, name.groups()))
    return paths.absolute(folder) if paths.is_dir(folder) and _prepared(folder) else None


def _prepared(root: str, depth: int = 1) -> list[str]:
    """`root` if it is a prepared dataset, else its newest version, else that of each config."""
    folders, files = paths.listing(root)
    if _INFO in files and "features.json" in files:
        return [root]
    versions = sorted(filter(_VERSION.fullmatch, folders), key=lambda v: [*map(int, v.split("."))])
    for version in reversed(versions):
        if paths.is_file(paths.join(root, version, _INFO)):
            return [paths.join(root, version)]
    if not depth or len(folders) > 64:
        return []
    configs = (paths.join(root, folder) for folder in folders if not folder.startswith("."))
    return [found for config in configs for found in _prepared(config, 0) if found != config]


def read_tfds(root: str, split: str | None) -> Dataset | None:
    """One split of the dataset that is prepared in `root`, or None if there is none there.

    A record is tampered if its mask marks any pixel, so every mask is decoded.
    """
    if not (found := _prepared(root)):
        return None
    if len(found) > 1:
        configs = ", ".join(paths.name(paths.parent(folder)) for folder in found)
        raise InputError(f"{root} has several configs; add one of {configs} to its name")
    try:
        info = json.loads(file_bytes(paths.join(found[0], _INFO)))
        keys = list(tfds_records.features_of(found[0]).keys())
        split, shards = _shards(found[0], info, split)
    except InputError:
        raise
    except Exception as error:  # TFDS has no class for a description that it cannot parse.
        raise InputError(f"{found[0]} is not a readable TFDS dataset: {error!r}") from error
    mask_key = next((key for key in _MASK_FEATURES if key in keys), None)
    if "image" not in keys or mask_key is None:
        raise InputError(f"{root} needs the features image and mask, but has {', '.join(keys)}")

    def name(key: str, shard: int, index: int) -> str:
        title = f"{info['name']}-{split}-{shard:05}"
        return tfds_records.record_name(shards[shard][0], key, title, index)

    listed = [
        Sample(name("image", shard, index), True, name(mask_key, shard, index))
        for shard, (_, length) in enumerate(shards)
        for index in range(length)
    ]
    samples, excluded = [], []
    for sample, result in track(attempt_each(_labelled, listed), "Reading masks", len(listed)):
        if isinstance(result, InputError):
            excluded.append(Excluded.of(sample.image, result))
        else:
            samples.append(result)
    unused = ", ".join(key for key in keys if key not in ("image", mask_key))
    notes = [f"{root}: these features are not used: {unused}"] if unused else []
    return Dataset(root, LAYOUT, samples, excluded, notes)


def _labelled(sample: Sample) -> Sample:
    content = sample.mask_bytes()
    return sample if content and read_mask(content).any() else Sample(sample.image, False)


def _shards(folder: str, info: dict, split: str | None) -> tuple[str, list[tuple[str, int]]]:
    """The split's name, and the path and number of records of each of its files."""
    splits = {entry["name"]: entry for entry in info["splits"]}
    if split is None and len(splits) > 1:  # Taking them all would train on the test split.
        choices = " or ".join(f"#{name}" for name in splits)
        raise InputError(f"{folder} has several splits; add {choices} to its name")
    split = split or next(iter(splits))
    if split not in splits:
        raise unknown("split", split, splits)
    stored = [info.get("fileFormat", "tfrecord"), *info.get("alternativeFileFormats", ())]
    file_format = next((name for name in tfds_records.FORMATS if name in stored), None)
    if file_format is None:
        raise InputError(f"{folder} is stored as {stored[0]}; prepare it as array_record")
    lengths = [int(length) for length in splits[split].get("shardLengths", ())]
    template, width = (
        splits[split].get("filepathTemplate", _TEMPLATE),
        max(5, len(str(len(lengths)))),
    )
    fields = {"DATASET": info["name"], "SPLIT": split, "FILEFORMAT": file_format}
    shards = []
    for number, length in enumerate(lengths):
        index, count = f"{number:0{width}}", f"{len(lengths):0{width}}"
        place = {"SHARD_INDEX": index, "NUM_SHARDS": count, "SHARD_X_OF_Y": f"{index}-of-{count}"}
        shards.append((paths.join(folder, template.format(**fields, **place)), length))
    return split, shards
