"""Ground truth from the host photo, as the MFCN paper made it for CASIA."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32, UInt8
from scipy import ndimage

from mfcn_jax.datasets.casia import named_sources
from mfcn_jax.datasets.manifests import encode_manifest
from mfcn_jax.datasets.opening import MANIFEST
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.datasets.splits import host_of
from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.masks import WHITE, Mask
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import encode_png, unique_stems
from mfcn_jax.terminal import track

_UNRELATED = 12  # The lower quartile of the difference, in levels, that no saving again explains.


def difference(
    image: UInt8[np.ndarray, "h w 3"], host: UInt8[np.ndarray, "h w 3"]
) -> Float32[np.ndarray, "h w"]:
    """The mean absolute difference over the channels."""
    return np.abs(image.astype(np.int16) - host).mean(2, dtype=np.float32)


def mask_from_difference(change: Float32[np.ndarray, "h w"]) -> Mask:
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


def derive_mask(sample: Sample, hosts: Mapping[str, str]) -> tuple[Mask, str]:
    """The mask, and the group of whichever of these photos the image differs least from."""
    image = read_image(sample.image)
    photos = {group: read_image(path) for group, path in hosts.items()}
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
    return mask, group


def write_host_masks(dataset: Dataset, out: paths.PathLike) -> Dataset:
    """Write `masks/` and a manifest. A host is the authentic image of a tampered one's group."""
    authentic = [sample for sample in dataset.samples if not sample.tampered]
    tampered = [sample for sample in dataset.samples if sample.tampered]
    hosts = {host_of(sample): sample.image for sample in authentic}

    def candidates(sample: Sample) -> dict[str, str]:
        # Some CASIA names have host and donor swapped, so both are tried.
        groups = hosts.keys() & {host_of(sample), *named_sources(sample.image)}
        return {group: hosts[group] for group in sorted(groups)}

    if not any(map(candidates, tampered)):
        raise InputError(
            f"no tampered image of {dataset.path} shares a group with an authentic one"
        )
    names = [f"masks/{name}.png" for name in unique_stems([sample.image for sample in tampered])]
    inputs = [path for sample in dataset.samples for path in (sample.image, sample.mask) if path]
    with claim(out, "data masks", {"dataset": dataset.path}, inputs=inputs) as folder:
        folder.reserve([MANIFEST, *names])

        def derive(job: tuple[Sample, str]) -> tuple[Sample, bytes]:
            sample, name = job
            mask, group = derive_mask(sample, candidates(sample))
            return sample._replace(mask=folder.path(name), rule=WHITE, group=group), encode_png(
                mask
            )

        samples, excluded = [], list(dataset.excluded)
        # Deriving a mask takes several times the memory of decoding its image.
        jobs = zip(tampered, names, strict=True)
        results = attempt_each(derive, jobs, pixels=lambda job: 4 * job[0].pixel_count())
        for (sample, name), result in track(results, "Deriving", len(tampered)):
            if isinstance(result, InputError):
                excluded.append(Excluded.of(sample.image, result))
            else:
                folder.write(name, result[1])
                samples.append(result[0])
        folder.write(MANIFEST, encode_manifest(folder.root, samples + authentic))
        listed = {sample.mask for sample in samples}
        for name in folder.files:  # From an earlier run, of images that have since gone.
            if name.endswith(".png") and folder.path(name) not in listed:
                folder.remove(name)
        return Dataset(folder.root, "manifest", samples + authentic, excluded)
