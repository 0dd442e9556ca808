"""The store: decoded pixels in one memory-mapped file, from which a crop is a copy."""

import contextlib
import math
import mmap
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8

from mfcn_jax.errors import InputError
from mfcn_jax.loader import cache
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import notice, track

Entry = list[UInt8[np.ndarray, "..."]]  # What one sample is decoded to.

_PIXELS, _INDEX, _ORIGIN = "pixels.bin", "index.npz", "origin.txt"
_MOST_BY_DEFAULT = 200 * 10**9
_LEFT_FREE = 2 * 10**9


class Store:
    """The entries of some of a dataset's records. It can be sent to another process."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        # For each record its first array and their number; for each array its offset and shape.
        self._entries, self._arrays = np.zeros((0, 2), int), np.zeros((0, 4), int)
        if folder is not None and folder.exists():  # A newer store may have replaced it.
            with np.load(folder / _INDEX) as index, (folder / _PIXELS).open("rb") as file:
                self._entries, self._arrays = index["entries"], index["arrays"]
                self._pixels = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def __reduce__(self) -> tuple[type, tuple[Path | None]]:
        return Store, (self._folder,)

    def __contains__(self, position: int) -> bool:
        return position < len(self._entries) and self._entries.item(position, 1) > 0

    def array(self, position: int, number: int) -> UInt8[np.ndarray, "h w c"]:
        """One array of a record's entry, as a view of the file."""
        offset, *shape = self._arrays[self._entries.item(position, 0) + number].tolist()
        return np.ndarray(shape, np.uint8, self._pixels, offset)


def _write(
    folder: Path, decode: Callable[[int], Entry], chosen: list[int], pixels: Sequence[int]
) -> None:
    entries = np.zeros((len(pixels), 2), int)
    arrays: list[tuple[int, ...]] = []
    with (folder / _PIXELS).open("wb") as file:
        decoded = attempt_each(decode, chosen, pixels=pixels.__getitem__, sizes_known=True)
        for position, entry in track(decoded, "Decoding", len(chosen)):
            if isinstance(entry, InputError):
                raise entry
            entries[position] = len(arrays), len(entry)
            for array in entry:
                arrays.append((file.tell(), *np.atleast_3d(array).shape))
                file.write(array.tobytes())
    np.savez(folder / _INDEX, entries=entries, arrays=np.array(arrays))


def _remove_stale(folder: Path, origin: bytes) -> None:
    """Delete the stores of what this dataset was before its files changed."""
    for label in folder.parent.parent.glob(f"*/store-*/{_ORIGIN}"):
        with contextlib.suppress(OSError):  # It may be another user's.
            if label.parent.parent != folder.parent and label.read_bytes() == origin:
                shutil.rmtree(label.parent)


def open_store(
    folder: Path,
    origin: str,
    decode: Callable[[int], Entry],
    costs: dict[int, int],
    sizes: Int[np.ndarray, "records 2"],
    budget: float | None,
) -> Store:
    """The store in `folder`, which is built first if it is missing, damaged or much too small.

    Args:
        origin: the path of the dataset.
        costs: the bytes of each record's entry, by position, those wanted most first.
        sizes: each record's height and width, which bound the memory for decoding.
        budget: the most bytes to write. By default half of the free space, up to 200 GB.
            2 GB are left free in any case.
    """

    def choose() -> list[int]:
        own = (folder / _PIXELS).stat().st_size if (folder / _PIXELS).exists() else 0
        free = shutil.disk_usage(folder.parent).free + own
        room = min(free / 2, _MOST_BY_DEFAULT) if budget is None else budget
        room, chosen = min(room, free - _LEFT_FREE), []
        for position, cost in costs.items():
            if cost <= room:
                room -= cost
                chosen.append(position)
        return chosen

    def serves() -> bool:
        # Free space changes all the time, and a little more of it is no reason to decode again.
        store = Store(folder)
        held = sum(position in store for position in costs)
        return len(choose()) <= (1.25 if budget is None else 1) * held

    def build() -> None:
        _remove_stale(folder, label := ascii(origin).encode())
        chosen = choose()
        megabytes = math.ceil(sum(costs[position] for position in chosen) / 1e6)
        notice(f"Decoding {len(chosen)} of {len(costs)} images into {megabytes} MB in {folder}")
        if not chosen:
            raise OSError("there is no room")
        folder.mkdir()
        (folder / _ORIGIN).write_bytes(label)
        _write(folder, decode, sorted(chosen), sizes.prod(1).tolist())

    try:
        cache.ensure(folder, build, serves)
    except OSError as error:
        if not cache.is_intact(folder):
            notice(f"Images are decoded as they are needed: {folder}: {error.strerror or error}")
            return Store(None)
    return Store(folder)
