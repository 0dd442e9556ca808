"""Writing forged images to disk, with the code that forges them during training."""

from functools import partial
from pathlib import Path

import jax
import numpy as np

from mfcn_jax.augmentation.batch import augment
from mfcn_jax.augmentation.forging import KINDS
from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.opening import MANIFEST
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.loader.photos import Photo, choose_donor, forging_example
from mfcn_jax.parallel import attempt_each
from mfcn_jax.runtime.devices import jit
from mfcn_jax.storage.output import output_folder, write_png
from mfcn_jax.storage.paths import stem
from mfcn_jax.terminal import track


def write_forged(
    photos: Dataset,
    out: Path,
    count: int,
    size: int,
    seed: int,
    perturbing: Perturb,
    forging: Forge,
) -> Dataset:
    """Write `count` squares with their masks and a manifest. PNG keeps their JPEG traces exact."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another output folder")
    order = np.random.default_rng(seed).permutation(len(photos))
    # Hosts and donors come from the photos that decode, and no more are decoded than needed.
    usable, excluded = [], list(photos.excluded)
    for photo, read in attempt_each(Sample.read, (photos[i] for i in order)):
        if isinstance(read, InputError):
            excluded.append(Excluded.of(photo.image, read))
            continue
        usable.append(photo)
        if len(usable) == 2 * count:
            break
    if not usable:
        raise InputError(f"{photos.path} has no usable photo: {excluded[-1].reason}")
    images, masks = out / "images", output_folder(out / "masks")
    images.mkdir()
    forge_batch = jit(partial(augment, crop=size, perturbing=perturbing, forging=forging))
    window = window_size(size, perturbing)

    def write(index: int) -> Sample:
        rng = np.random.default_rng([seed, index])
        host = index % len(usable)
        donor = choose_donor(host, len(usable), rng)
        first, second = (Photo(p.image, p.mask) for p in (usable[host], usable[donor]))
        example = forging_example(first, second, window, forging.objects, rng)
        batch = jax.tree.map(lambda part: part[None], example)
        key = jax.random.key(rng.integers(2**31))
        image, label, kind = (np.asarray(part)[0] for part in forge_batch(batch, key))
        name, group = f"{index:06}.png", stem(usable[host].image)
        write_png(images / name, image)
        if not label.any():
            return Sample(str(images / name), False, group=group)
        write_png(masks / name, label > 0)
        traits = {"kind": KINDS[kind]}
        return Sample(str(images / name), True, str(masks / name), group=group, traits=traits)

    samples = []
    for _, sample in track(attempt_each(write, range(count)), "Forging", count):
        if isinstance(sample, InputError):
            raise sample
        samples.append(sample)
    write_manifest(out / MANIFEST, samples)
    return Dataset(str(out), "manifest", samples, excluded)
