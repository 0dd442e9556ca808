"""Ground truth from the host photo, as the MFCN paper made it for CASIA."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from mfcn_jax.datasets.casia import named_sources
from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.opening import MANIFEST
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.datasets.splits import host_of
from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.masks import WHITE
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage.output import output_folder, unique_stems, write_png
from mfcn_jax.terminal import track

_UNRELATED = 12  # The lower quartile of the difference, in levels, that no saving again explains.


def difference(image: np.ndarray, host: np.ndarray) -> np.ndarray:
    """float32 (H, W): the mean absolute difference over the channels."""
    return np.abs(image.astype(np.int16) - host).mean(2, dtype=np.float32)


def mask_from_difference(change: np.ndarray) -> np.ndarray:
    """Smooth, threshold above the noise of recompression, close, fill, and drop specks."""
    smooth = ndimage.gaussian_filter(change, 1)
    threshold = 5 + 2.5 * np.percentile(smooth, 25)
    mask = np.pad(smooth > threshold, 2, "edge")
    mask = ndimage.binary_closing(mask, iterations=2)[2:-2, 2:-2]
    mask = ndimage.binary_fill_holes(mask)
    # Smoothing spreads a strong change outwards. Take that fringe off again.
    rim = mask & ~ndimage.binary_erosion(mask, iterations=2, border_value=1)
    mask &= ~(rim & (smooth < 0.3 * ndimage.maximum_filter(smooth, 5)))
    labels, _ = ndimage.label(mask)
    areas = np.bincount(labels.ravel(), smooth.ravel() * mask.ravel())
    return mask & (areas >= 0.03 * areas.max())[labels]


def write_host_masks(dataset: Dataset, out: Path) -> Dataset:
    """Write `masks/` and a manifest. A host is the authentic image of a tampered one's group."""
    if (out / MANIFEST).exists():
        raise InputError(f"{out / MANIFEST} exists; choose another output folder")
    authentic = [sample for sample in dataset.samples if not sample.tampered]
    tampered = [sample for sample in dataset.samples if sample.tampered]
    hosts = {host_of(sample): sample.image for sample in authentic}

    def candidates(sample: Sample) -> list[str]:
        # Some CASIA names have host and donor swapped, so both are tried.
        return sorted(hosts.keys() & {host_of(sample), *named_sources(sample.image)})

    if not any(map(candidates, tampered)):
        raise InputError(
            f"no tampered image of {dataset.path} shares a group with an authentic one"
        )
    folder = output_folder(out.absolute() / "masks", (sample.image for sample in dataset.samples))

    def derive(job: tuple[Sample, str]) -> Sample:
        (sample, name), image = job, read_image(job[0].image)
        photos = {group: read_image(hosts[group]) for group in candidates(sample)}
        changes = {g: difference(image, p) for g, p in photos.items() if p.shape == image.shape}
        if not changes:
            raise InputError(
                "its host has another size" if photos else "its host is not in the dataset"
            )
        noise, group = min((np.percentile(change, 25), g) for g, change in changes.items())
        if noise > _UNRELATED:
            raise InputError("it differs from its host everywhere")
        if not (mask := mask_from_difference(changes[group])).any():
            raise InputError("it does not differ from its host")
        write_png(path := folder / f"{name}.png", mask)
        return sample._replace(mask=str(path), rule=WHITE, group=group)

    samples, excluded = [], list(dataset.excluded)
    jobs = zip(tampered, unique_stems([sample.image for sample in tampered]), strict=True)
    for (sample, _), result in track(attempt_each(derive, jobs), "Deriving", len(tampered)):
        if isinstance(result, InputError):
            excluded.append(Excluded.of(sample.image, result))
        else:
            samples.append(result)
    write_manifest(out / MANIFEST, samples + authentic)
    return Dataset(str(out), "manifest", samples + authentic, excluded)
