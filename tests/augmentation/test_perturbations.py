import io
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from mfcn_jax import open_dataset
from mfcn_jax.augmentation.batch import Batch, augment
from mfcn_jax.augmentation.forging import forge
from mfcn_jax.augmentation.jpeg import jpeg
from mfcn_jax.augmentation.labels import PADDING, edge_label
from mfcn_jax.augmentation.perturbations import add_noise, blur, window_size
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.decoding.images import read_image


def planes(image):
    return image.transpose(2, 0, 1).astype(np.float32)


def gain_over_untouched(image, quality, subsample):
    """How many dB closer to Pillow's JPEG ours is than the image itself."""
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=2 * subsample)
    real, image = planes(read_image(file.getvalue())), planes(image)
    ours = np.asarray(jax.jit(jpeg)(image, quality, subsample))
    return 10 * np.log10(np.mean((image - real) ** 2) / np.mean((ours - real) ** 2))


@pytest.mark.parametrize("subsample", [True, False])
@pytest.mark.parametrize("quality", [30, 50, 75, 95])
def test_jpeg_follows_pillow(photos, quality, subsample):
    assert gain_over_untouched(photos[0][101:250, 203:400], quality, subsample) > 10


@pytest.mark.parametrize("quality", [50, 70, 85, 95])
def test_jpeg_follows_pillow_on_images_never_compressed(real_data, quality):
    for sample in open_dataset(real_data / "Columbia").samples[:11]:
        assert gain_over_untouched(read_image(sample.image)[:560, :752], quality, True) > 10


@pytest.mark.parametrize("sigma", [0, 0.3, 1.1, 2])
def test_blur_matches_scipy(photos, sigma):
    image = planes(photos[0][200:233, 200:207])
    found = jax.jit(partial(blur, limit=2))(image, np.float32(sigma))
    np.testing.assert_allclose(found, ndimage.gaussian_filter(image, sigma, axes=(1, 2)), atol=1e-3)


@pytest.mark.parametrize("snr", [15, 25])
def test_noise_has_the_snr_asked_for(photos, snr):
    image = planes(photos[0])
    noise = np.asarray(add_noise(image, jax.random.key(0), snr)) - image
    assert 10 * np.log10(np.mean(image**2) / np.mean(noise**2)) == pytest.approx(snr, abs=0.05)


def test_edges_match_scipy_and_avoid_the_frame_and_padding(rng):
    label = (ndimage.gaussian_filter(rng.standard_normal((40, 50)), 4) > 0).astype(np.uint8)
    label[:, 44:] = PADDING
    square = np.ones((5, 5), bool)
    expected = ndimage.binary_dilation(label == 1, square) & ndimage.binary_dilation(
        label == 0, square
    )
    np.testing.assert_array_equal(edge_label(label, 2), expected)
    assert not edge_label(np.where(label == PADDING, label, 1), 2).any()


def test_labels_follow_their_images_through_crops_and_flips():
    settings = Perturb(scale=(0.6, 1.5))
    size = window_size(48, settings)
    label = np.zeros((8, size, size), np.uint8)
    label[:, 20:50, 15:45] = 1
    batch = Batch(np.repeat(label[..., None] * 255, 3, 3), label, None, np.zeros(8, bool))
    run = jax.jit(partial(augment, crop=48, perturbing=settings, forging=Forge()))
    images, labels, _ = run(batch, jax.random.key(0))
    assert np.mean((images[..., 0] > 127) == labels) > 0.995
    assert len({np.asarray(one).tobytes() for one in labels}) == 8
    np.testing.assert_array_equal(run(batch, jax.random.key(0))[0], images)
    assert (run(batch, jax.random.key(1))[0] != images).any()


def test_a_forged_mask_is_exactly_what_was_pasted(photos, monkeypatch):
    monkeypatch.setattr("mfcn_jax.augmentation.forging._history", lambda image, key, **_: image)
    host, donor = np.zeros((2, 4, 64, 64), np.float32)
    donor[:3] = 255
    run = jax.jit(lambda key: forge(host, donor, key, Forge(copy_move=0.0, blended=0.5)))
    kinds = []
    for seed in range(40):
        image, mask, kind = map(np.asarray, run(jax.random.key(seed)))
        kinds.append(int(kind))
        assert mask.any() == (kind == 1)
        # The donor may be tinted towards the host, so half its own level is the boundary.
        assert image[0][~mask].max() <= 128 and (
            not kind or image[0][mask].min() >= image[0][~mask].max()
        )
    assert 5 < kinds.count(0) < 20


def test_large_splices_are_larger_and_reach_the_frame(monkeypatch):
    monkeypatch.setattr("mfcn_jax.augmentation.forging._history", lambda image, key, **_: image)
    blank = np.zeros((4, 64, 64), np.float32)

    @jax.jit
    def mask(key, large):
        return forge(blank, blank, key, Forge(0, 0, objects=0, large=large, blended=0))[1]

    usual, large = (np.array([mask(jax.random.key(s), p) for s in range(40)]) for p in (0.0, 1.0))
    assert large.mean() > 1.5 * usual.mean()
    framed = [(m.sum((1, 2)) > m[:, 1:-1, 1:-1].sum((1, 2))).mean() for m in (usual, large)]
    assert framed[0] < 0.7 and framed[1] > 0.9
