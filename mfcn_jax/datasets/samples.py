"""`Dataset`, its samples, and the files that were left out of it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from mfcn_jax.decoding.formats import displayed_size
from mfcn_jax.decoding.images import pixel_count, read_image
from mfcn_jax.decoding.masks import WHITE, read_mask
from mfcn_jax.decoding.photos import Photo, read_photo
from mfcn_jax.decoding.sources import file_bytes, stamp
from mfcn_jax.errors import InputError, Unreadable
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice


class Sample(NamedTuple):
    """One image, and what its dataset knows of it.

    Attributes:
        image: its absolute path, its URL, or its name inside a TFDS dataset. Only
            `decoding.sources` can open all three.
        tampered: its label.
        mask: the path of its ground truth, if it has one.
        rule: how that mask is read.
        group: the host photo, which a split must not put on both sides.
        traits: such as kind (splice or copy-move), transform, shape and size.
    """

    image: str
    tampered: bool
    mask: str | None = None
    rule: str = WHITE
    group: str | None = None
    traits: Mapping[str, str] = {}

    def image_bytes(self) -> bytes:
        """The image's file, undecoded."""
        return file_bytes(self.image)

    def mask_bytes(self) -> bytes | None:
        """The mask's file, undecoded, if there is one."""
        return file_bytes(self.mask) if self.mask else None

    def stamp(self) -> str:
        """Text that changes when either file does. It costs a `stat` of each."""
        return f"{stamp(self.image)}|{stamp(self.mask) if self.mask else ''}"

    def pixel_count(self) -> int:
        """The image's number of pixels, from its header. 0 if that cannot be read."""
        return pixel_count(self.image)

    def read_photo(self) -> Photo:
        """The image as a localiser takes it."""
        return read_photo(self.image)

    def check(self) -> None:
        """Raise `InputError` if the headers show that the files are unusable."""
        size = displayed_size(self.image)
        if self.mask:
            check_sizes(size, displayed_size(self.mask), "mask")

    def read_mask(self, size: tuple[int, ...]) -> Bool[np.ndarray, "h w"]:
        """The bool ground truth of an image of this (height, width)."""
        if self.mask is None:
            return np.zeros(size, bool)
        mask = read_mask(self.mask, self.rule)
        check_sizes(size, mask.shape, "mask")
        return mask

    def read(self) -> tuple[UInt8[np.ndarray, "h w 3"], Bool[np.ndarray, "h w"]]:
        """The image and its ground truth."""
        image = read_image(self.image)
        return image, self.read_mask(image.shape[:2])


def check_sizes(image: tuple[int, ...], other: tuple[int, ...], name: str) -> None:
    """Refuse a mask or map that does not fit its image: stretching it would hide a mistake."""
    if image != other:
        found, wanted = ("x".join(map(str, size[::-1])) for size in (other, image))
        raise InputError(f"the {name} is {found} pixels and the image is {wanted}")


class Excluded(NamedTuple):
    """A file that was left out, and why. One that is `unreadable` makes a command exit with 1."""

    path: str
    reason: str
    unreadable: bool = False

    @classmethod
    def of(cls, path: str, error: InputError) -> "Excluded":
        return cls(path, str(error), isinstance(error, Unreadable))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The usable samples under `path`, and the files that were left out.

    `notes` name what is doubtful or was passed over, but costs no sample.
    """

    path: str
    layout: str
    samples: list[Sample] = dataclasses.field(repr=False)
    excluded: list[Excluded] = dataclasses.field(default_factory=list, repr=False)
    notes: list[str] = dataclasses.field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    @property
    def name(self) -> str:
        return paths.name(self.path)

    @property
    def tampered(self) -> int:
        return sum(sample.tampered for sample in self.samples)

    @property
    def authentic(self) -> int:
        return len(self) - self.tampered


def first_few(names: Sequence[str]) -> str:
    """A list for a message, cut after ten."""
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(names[:10]) + more


def refuse_exclusions(excluded: list[Excluded]) -> None:
    """Raise `InputError` if anything was left out, as `--strict` asks."""
    if excluded:
        path, reason, _ = excluded[0]
        raise InputError(f"strict mode allows no exclusion ({len(excluded)}): {path}: {reason}")


def report_exclusions(excluded: list[Excluded]) -> None:
    """Name the first few on stderr. Results record them all."""
    for path, reason, _ in excluded[:10]:
        notice(f"Left out: {reason}" if reason.startswith(path) else f"Left out {path}: {reason}")
    if len(excluded) > 10:
        notice(f"Left out {len(excluded) - 10} more, which the JSON result lists")
