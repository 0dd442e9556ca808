"""Writing forged images to disk, with the code that forges them during training."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import Bool, UInt8

from mfcn_jax.augmentation.batch import augment
from mfcn_jax.augmentation.forging import KINDS
from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.datasets.manifests import encode_manifest
from mfcn_jax.datasets.opening import MANIFEST
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.loader.entries import decode_for_forging
from mfcn_jax.loader.photos import ForgingPhoto, choose_donor, forging_example
from mfcn_jax.parallel import attempt_each
from mfcn_jax.runtime.devices import jit
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import encode_png
from mfcn_jax.terminal import track

Forgery = tuple[UInt8[np.ndarray, "s s 3"], Bool[np.ndarray, "s s"], str]  # And its kind.


def write_forged(
    photos: Dataset,
    out: paths.PathLike,
    count: int,
    size: int,
    seed: int,
    perturbing: Perturb,
    forging: Forge,
) -> Dataset:
    """Write `count` squares with their masks and a manifest. PNG keeps their JPEG traces exact.

    The same call again goes on from where it stopped.
    """
    out = paths.checked(out)
    usable, digest, excluded = _choose_photos(photos, 2 * count, seed)
    identity: dict[str, object] = {"photos": digest, "count": count, "size": size, "seed": seed}
    for group, settings in ("perturb", perturbing), ("forge", forging):
        identity |= {f"{group}.{key}": value for key, value in dataclasses.asdict(settings).items()}
    forge = _forger(usable, size, seed, perturbing, forging)
    inputs = [photo.image for photo in usable]
    with claim(
        out, "data forge", identity, inputs=inputs, alone=True, searchable=["images"]
    ) as folder:

        def write(index: int) -> Sample:
            image, mask = (f"{part}/{index:06}.png" for part in ("images", "masks"))
            done = folder.notes.get(image)
            if done and folder.holds(image) and (not done["kind"] or folder.holds(mask)):
                kind = done["kind"]
            else:
                pixels, region, kind = forge(index)
                folder.write(image, encode_png(pixels))
                if kind:
                    folder.write(mask, encode_png(region))
                folder.note(image, {"kind": kind})
            host = paths.stem(usable[index % len(usable)].image)
            image, mask = paths.absolute(folder.path(image)), paths.absolute(folder.path(mask))
            if not kind:
                return Sample(image, False, group=host)
            return Sample(image, True, mask, group=host, traits={"kind": kind})

        folder.reserve([MANIFEST])
        samples = []
        for _, sample in track(attempt_each(write, range(count)), "Forging", count):
            if isinstance(sample, InputError):
                raise sample
            samples.append(sample)
        folder.write(MANIFEST, encode_manifest(folder.root, samples))
    return Dataset(out, "manifest", samples, excluded)


def _choose_photos(
    photos: Dataset, most: int, seed: int
) -> tuple[list[Sample], str, list[Excluded]]:
    """Up to `most` photos that decode, a digest of their files, and those that are left out."""

    def checked_digest(photo: Sample) -> bytes:
        photo.read()
        return hashlib.sha256(photo.image_bytes() + (photo.mask_bytes() or b"")).digest()

    shuffled = (photos[index] for index in np.random.default_rng(seed).permutation(len(photos)))
    usable, digest, excluded = [], hashlib.sha256(), list(photos.excluded)
    for photo, result in attempt_each(checked_digest, shuffled, pixels=Sample.pixel_count):
        if isinstance(result, InputError):
            excluded.append(Excluded.of(photo.image, result))
            continue
        usable.append(photo)
        digest.update(result)
        if len(usable) == most:
            break
    if not usable:
        raise InputError(f"{photos.path} has no usable photo: {excluded[-1].reason}")
    return usable, digest.hexdigest(), excluded


def _forger(
    photos: list[Sample], size: int, seed: int, perturbing: Perturb, forging: Forge
) -> Callable[[int], Forgery]:
    """The function from an index to its forgery. The kind is empty for an untouched square."""
    forge_batch = jit(partial(augment, crop=size, perturbing=perturbing, forging=forging))
    window = window_size(size, perturbing)

    def forge(index: int) -> Forgery:
        rng, host = np.random.default_rng([seed, index]), index % len(photos)
        pair = photos[host], photos[choose_donor(host, len(photos), rng)]
        first, second = (
            ForgingPhoto(*decode_for_forging(photo.image_bytes(), photo.mask_bytes()))
            for photo in pair
        )
        example = forging_example(first, second, window, forging.objects, rng)
        batch = jax.tree.map(lambda part: part[None], example)
        key = jax.random.key(rng.integers(2**31))
        image, label, kind = (np.asarray(part)[0] for part in forge_batch(batch, key))
        return image, label > 0, KINDS[kind] if label.any() else ""

    return forge
