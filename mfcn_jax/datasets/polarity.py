"""Which colour of a mask is the tampered one: known datasets' rules, and a check of the rest."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.decoding.masks import BLACK, GREEN, WHITE, ColourMask, read_mask
from mfcn_jax.errors import InputError

# Masks where their authors put them, and masks that only have their names: people also publish
# inverted or binarised copies under those.
_KNOWN = re.compile(
    r"(?P<stock>/DSO-1-Fake-Images-Masks/[^/]+|/reference/\w+/mask/NC2016_\d{4}\.png)$"
    r"|(?P<black>[/_]NC2016_\d{4}(?:_gt|_mask)?\.\w+|/splicing-\d+(?:_gt|_mask)?\.\w+)$"
    r"|(?P<green>_edgemask\.\w+)$",
    re.IGNORECASE,
)
_HINT = re.compile("NC2016_|splicing-|DSO-1|dso-1|_edgemask")  # Much quicker to rule out.
_PROBES = 15


def with_known_rules(samples: list[Sample], stated: set[str]) -> list[Sample]:
    """`samples`, with the rule of Nimble 2016, DSO-1 or Columbia for those datasets' own masks.

    Args:
        stated: the images whose rule the user gave, which stands.
    """
    families = collections.defaultdict(list)
    for index, sample in enumerate(samples):
        mask = sample.mask
        if mask and _HINT.search(mask) and sample.rule == WHITE and sample.image not in stated:
            known = _KNOWN.search(mask)
            families[known and known.lastgroup, mask.rpartition("/")[0]].append(index)
    samples = list(samples)
    for (family, _), indices in families.items():
        members = [samples[index] for index in indices]
        if family == "stock" or (family == "black" and _mostly_marked(members, 0.5) is not False):
            rule = BLACK
        elif family == "green" and _coloured(members):
            rule = GREEN
        else:
            continue
        for index in indices:
            samples[index] = samples[index]._replace(rule=rule)
    return samples


def inversion_notes(path: str, samples: Sequence[Sample]) -> list[str]:
    """A line for each folder of masks that mark nearly all of their images' outer parts."""
    folders: dict[tuple[str, str], list[Sample]] = collections.defaultdict(list)
    for sample in samples[:: max(1, len(samples) // 10_000) | 1]:
        if sample.tampered and sample.mask and sample.rule != GREEN:
            folders[sample.mask.rpartition("/")[0], sample.rule].append(sample)
    if len(folders) > 8:  # A set with a folder for each image is judged as a whole.
        parts, folders = folders, collections.defaultdict(list)
        for (_, rule), members in parts.items():
            folders[path, rule] += members
    return [
        f"The masks in {folder} look inverted: read as '{rule}', they mark most of each image. "
        f"If they are, add #{'black' if rule == WHITE else 'white'} to the dataset's path"
        for (folder, rule), members in folders.items()
        if _mostly_marked(members, 0.7)
    ]


def _probes(samples: Sequence[Sample]) -> Iterator[Sample]:
    """A few samples from all over the list, far apart first."""
    count = min(len(samples), _PROBES)
    order = sorted(range(count), key=lambda n: f"{n:04b}"[::-1])
    return (samples[n * len(samples) // count] for n in order)


def _mostly_marked(samples: Sequence[Sample], share: float) -> bool | None:
    """Whether over `share` of the masks cover most of their image and rim. None if none is read."""
    votes: list[bool] = []
    for sample in _probes(samples):
        try:
            mask = read_mask(sample.mask or "", sample.rule)
        except InputError:  # It is named when its sample is read.
            continue
        rim = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
        votes.append(bool(np.count_nonzero(mask) > mask.size / 2 and rim.mean() > 0.5))
        if votes.count(False) >= votes.count(True) + 3:
            break
    return bool(np.mean(votes) > share) if votes else None


def _coloured(samples: Sequence[Sample]) -> bool:
    for sample in _probes(samples):
        try:
            read_mask(sample.mask or "")
        except ColourMask:
            return True
        except InputError:
            continue
        return False
    return True
