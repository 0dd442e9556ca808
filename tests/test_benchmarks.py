"""The peers compute what we do. Their speed is not tested."""

import numpy as np
import torch

from benchmarks.torch_data import DeviceAugmenter, _dilate
from mfcn_jax import Recipe
from mfcn_jax.augmentation.labels import edge_label
from mfcn_jax.evaluation.perturbations import Perturbation


def test_pytorchs_augmentation_does_the_same_work(photos):
    settings = ["perturb.flip=0", "perturb.jpeg=1", "perturb.jpeg_quality=[50, 50]"]
    image, mask = (
        photos[0][101:165, 203:267].copy(),
        np.pad(np.ones((20, 30), bool), [(4, 40), (0, 34)]),
    )
    augment = DeviceAugmenter(Recipe.load("tiny", settings))
    images, targets = augment(torch.tensor(image[None]), torch.tensor(mask[None, None]))
    real = Perturbation("jpeg", 50)(image).astype(float)
    assert np.mean((images[0].numpy() - real) ** 2) < np.mean((image - real) ** 2) / 10
    np.testing.assert_array_equal(targets[0, 1], edge_label(mask.astype(np.uint8), 3))
    np.testing.assert_array_equal(targets[0, 1], _dilate(mask, 3) & _dilate(~mask, 3))
