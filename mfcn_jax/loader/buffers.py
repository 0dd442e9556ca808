"""Memory for batches that worker processes write into, so that a batch is never copied."""

import math
import mmap
import os
import tempfile
import weakref
from typing import NamedTuple

import numpy as np

from mfcn_jax.augmentation.batch import Batch

_ALIGNMENT = 64  # With this, JAX on CPU uses an array in place.


class Layout(NamedTuple):
    """A batch's number of rows and their side, and whether it has donors."""

    rows: int
    size: int
    forging: bool

    def parts(self) -> list[tuple[int, tuple[int, ...]]]:
        """The offset and shape of each field of a `Batch`."""
        square, offset = (self.rows, self.size, self.size), 0
        parts: list[tuple[int, tuple[int, ...]]] = []
        for shape in (*square, 3), square, (*square, 4 * self.forging), (self.rows,):
            parts.append((offset, shape))
            offset += -(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT
        return parts

    def nbytes(self) -> int:
        pages = (self.parts()[-1][0] + self.rows) // mmap.ALLOCATIONGRANULARITY + 1
        return pages * mmap.ALLOCATIONGRANULARITY


def shared_file() -> int:
    """A file without a name, which goes when its processes do, however they end."""
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, this is not limited to 64 MB in a container.
        return os.memfd_create("mfcn-batches")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Buffers:
    """Numbered slots of a shared file, or without one of private memory, each for one batch."""

    def __init__(self, file: int | None, layout: Layout) -> None:
        self._file, self._parts, self._nbytes = file, layout.parts(), layout.nbytes()
        self._maps: dict[int, mmap.mmap] = {}
        self._free: list[int] = []

    def batch(self, slot: int) -> Batch:
        """The arrays that lie in a slot."""
        if slot not in self._maps:
            file, offset = (-1, 0) if self._file is None else (self._file, slot * self._nbytes)
            self._maps[slot] = mmap.mmap(file, self._nbytes, offset=offset)
        whole = np.frombuffer(self._maps[slot], np.uint8)
        image, label, donor, forged = (
            whole[offset : offset + math.prod(shape)].reshape(shape)
            for offset, shape in self._parts
        )
        return Batch(image, label, donor if donor.size else None, forged.view(bool))

    def take(self) -> tuple[int, Batch]:
        """A free slot and its arrays. It is free again once nothing refers to them or their views.

        JAX refers to an array for as long as it reads it, so an upload needs no copy and no wait.
        """
        if self._free:
            slot = self._free.pop()
        else:
            slot = len(self._maps)
            if self._file is not None:
                os.ftruncate(self._file, (slot + 1) * self._nbytes)
        batch = self.batch(slot)
        weakref.finalize(batch.image.base, self._free.append, slot)
        return slot, batch
