"""Our input pipeline in PyTorch: with Pillow in a DataLoader as usual, or on the device."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter

from mfcn_jax.augmentation.jpeg import CHROMA, DCT, LUMA
from mfcn_jax.parallel import cores
from mfcn_jax.runtime.process import keep_freed_memory

_PREFETCH = 2  # Batches for each worker, which is PyTorch's default.


class Crops(torch.utils.data.Dataset):
    """uint8 crops (S, S, 3), with targets (2, S, S) if `augment` and otherwise the mask alone."""

    def __init__(self, samples, recipe, augment: bool) -> None:
        self.samples, self.recipe, self.augment = samples, recipe, augment

    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index):
        sample, rng = self.samples[index % len(self.samples)], np.random.default_rng(index)
        size, perturb = self.recipe.crop, self.recipe.perturb
        image, mask = (
            Image.open(io.BytesIO(x)) for x in (sample.image_bytes(), sample.mask_bytes())
        )
        left, top = (rng.integers(max(0, side - size) + 1) for side in image.size)
        box = left, top, left + size, top + size
        image, mask = image.crop(box).convert("RGB"), mask.crop(box).convert("L")
        if not self.augment:
            return np.array(image), np.asarray(mask)[None] > 127
        if rng.random() < perturb.flip:
            image, mask = (x.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for x in (image, mask))
        if rng.random() < perturb.blur:
            image = image.filter(ImageFilter.GaussianBlur(rng.uniform(*perturb.blur_sigma)))
        if rng.random() < perturb.noise:
            x = np.asarray(image, np.float32)
            deviation = float(
                np.sqrt(np.mean(x * x) / 10 ** (rng.uniform(*perturb.noise_snr) / 10))
            )
            x += deviation * rng.standard_normal(x.shape, np.float32)
            image = Image.fromarray(x.round().clip(0, 255).astype(np.uint8))
        if rng.random() < perturb.jpeg:
            file, quality = io.BytesIO(), int(rng.uniform(*perturb.jpeg_quality))
            image.save(file, "JPEG", quality=quality, subsampling=2 if rng.random() < 2 / 3 else 0)
            image = Image.open(file)
        surface, width = np.asarray(mask) > 127, self.recipe.edge_width
        return np.array(image), np.stack(
            [surface, _dilate(surface, width) & _dilate(~surface, width)]
        )


def _dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    """By shifts, which is several times faster than SciPy's or Pillow's maximum filter."""
    for _ in range(radius):
        mask = mask.copy()
        mask[1:] |= mask[:-1]
        mask[:-1] |= mask[1:]
        mask[:, 1:] |= mask[:, :-1]
        mask[:, :-1] |= mask[:, 1:]
    return mask


def _start_worker(number: int) -> None:
    keep_freed_memory()  # Or every decoded image would fault its pages in anew.


def batches(samples, recipe, augment: bool, pinned: bool = False):
    """An iterator over a DataLoader with a worker on every core."""
    loader = torch.utils.data.DataLoader(
        Crops(samples, recipe, augment),
        recipe.batch_size,
        num_workers=cores(),
        prefetch_factor=_PREFETCH,
        pin_memory=pinned,
        worker_init_fn=_start_worker,
        multiprocessing_context="spawn",
    )
    return iter(loader)


def ahead() -> int:
    """The most batches that such a DataLoader holds ready."""
    return _PREFETCH * cores()


class DeviceAugmenter(torch.nn.Module):
    """The same perturbations of a whole batch, with JPEG always at 4:2:0."""

    def __init__(self, recipe) -> None:
        super().__init__()
        self.perturb, self.width = recipe.perturb, recipe.edge_width
        colour = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
        arrays = {
            "dct": DCT,
            "luma": LUMA,
            "chroma": CHROMA,
            "ycc": colour,
            "rgb": np.linalg.inv(colour),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def quantize(self, planes, table, quality):
        percent = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality)
        steps = (table * percent / 100).round().clamp(1, 255)
        blocks = F.pixel_unshuffle(planes, 8).unflatten(1, (-1, 64)).movedim(2, -1)
        blocks = ((blocks @ self.dct.T / steps[:, None]).round() * steps[:, None]) @ self.dct
        return F.pixel_shuffle(blocks.movedim(-1, 2).flatten(1, 2), 8)

    def forward(self, images, masks):
        x, masks, p = images.permute(0, 3, 1, 2).float(), masks.float(), self.perturb

        def uniform(low=0.0, high=1.0):
            return low + (high - low) * torch.rand(len(x), 1, 1, 1, device=x.device)

        flip = uniform() < p.flip
        x, masks = torch.where(flip, x.flip(3), x), torch.where(flip, masks.flip(3), masks)
        if p.blur:
            at = torch.arange(x.shape[3], device=x.device)
            matrix = (-0.5 * ((at[:, None] - at) / uniform(*p.blur_sigma)) ** 2).softmax(-1)
            x = torch.where(uniform() < p.blur, matrix @ x @ matrix.mT, x)
        if p.noise:
            power = x.square().mean((1, 2, 3), keepdim=True) / 10 ** (uniform(*p.noise_snr) / 10)
            x = (x + (uniform() < p.noise) * power.sqrt() * torch.randn_like(x)).clamp(0, 255)
        if p.jpeg:
            quality, ycc = (
                uniform(*p.jpeg_quality),
                torch.einsum("kc,nchw->nkhw", self.ycc, x - 128),
            )
            chroma = self.quantize(F.avg_pool2d(ycc[:, 1:], 2), self.chroma, quality)
            chroma = F.interpolate(chroma, scale_factor=2, mode="bilinear")
            ycc = torch.cat([self.quantize(ycc[:, :1], self.luma, quality), chroma], 1)
            x = torch.where(
                uniform() < p.jpeg, torch.einsum("ck,nkhw->nchw", self.rgb, ycc) + 128, x
            )
        near = F.max_pool2d(torch.cat([masks, 1 - masks], 1), 2 * self.width + 1, 1, self.width)
        targets = torch.cat([masks, near.amin(1, keepdim=True)], 1)
        return x.round().clamp(0, 255).permute(0, 2, 3, 1), targets
