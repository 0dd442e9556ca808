"""Which images of a run's sources are kept out of its training."""

from collections.abc import Sequence

from mfcn_jax.datasets.identity import families
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.datasets.seen import Known, Seen, trained_on
from mfcn_jax.datasets.splits import held_out_hosts, host_of
from mfcn_jax.storage import paths


def _by_share(
    hosts: list[str], samples: list[Sample], labelled: int, share: float, barred: set[str]
) -> set[str]:
    """Photos, which follow the `labelled` samples, are held out only where none of those is."""
    labels = [sample.tampered for sample in samples]
    held = held_out_hosts(hosts[:labelled], labels[:labelled], share, barred)
    return held or held_out_hosts(hosts[labelled:], labels[labelled:], share, barred)


def by_content(
    known: Sequence[Known], labelled: int, given: Sequence[Known], share: float, past: Seen | None
) -> list[bool]:
    """For each image, whether it is held out. Copies, and forgeries of one host, stay together.

    Args:
        known: the images of the datasets, of which there are `labelled`, and then the photos.
        given: a validation set. If there is one, only its own relatives are held out.
        past: what the starting model has seen. Its training images cannot validate.
    """
    keys = [[digest, ("host", host_of(sample))] for sample, digest in known]
    # A file of another dataset that merely has the same name, such as 0001, is no relative.
    keys += [[digest, ("host", s.group)] if s.group else [digest] for s, digest in given]
    family = families(keys)
    if given:
        taken = set(family[len(known) :])
        return [first in taken for first in family[: len(known)]]
    names: dict[int, str] = {}
    for first, (sample, _) in zip(family, known, strict=True):
        names[first] = min(host_of(sample), names.get(first, host_of(sample)))
    hosts = [names[first] for first in family]
    used = trained_on(past, [digest for _, digest in known]) if past else [False] * len(known)
    barred = {host for host, seen in zip(hosts, used, strict=True) if seen}
    held = _by_share(hosts, [sample for sample, _ in known], labelled, share, barred)
    return [host in held for host in hosts]


def by_name(
    known: Sequence[Known], labelled: int, given: Sequence[Known], share: float
) -> list[bool]:
    """The same as it was in runs of format 1, which did not store their split."""
    samples = [sample for sample, _ in known]
    hosts = [host_of(sample) for sample in samples]
    if not given:
        held = _by_share(hosts, samples, labelled, share, set())
        return [host in held for host in hosts]
    groups, files = {s.group for s, _ in given}, {paths.real(s.image) for s, _ in given}
    return [host_of(s) in groups or paths.real(s.image) in files for s in samples]
