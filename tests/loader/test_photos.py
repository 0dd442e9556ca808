import jax
import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.augmentation.forging import forge
from mfcn_jax.augmentation.settings import Forge
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.decoding.masks import read_objects
from mfcn_jax.loader.entries import decode_for_forging
from mfcn_jax.loader.photos import ForgingPhoto, forging_example


def disc(outlined):
    return ForgingPhoto(*decode_for_forging(*((f / "disc.png").read_bytes() for f in outlined)))


@pytest.fixture
def outlined(tmp_path, save):
    """A white disc on black, and its label map."""
    y, x = np.indices((150, 200))
    round_ = np.hypot(y - 60, x - 120) < 30
    save(tmp_path / "photos/disc.png", np.dstack([round_ * np.uint8(255)] * 3))
    save(tmp_path / "photos/objects/disc.png", round_ * np.uint8(3))
    return tmp_path / "photos", tmp_path / "photos/objects"


def test_label_maps_pair_with_photos_and_are_not_taken_for_photos(outlined, save, tmp_path):
    (sample,) = open_photos(*outlined).samples
    assert sample.mask.endswith("objects/disc.png") and not sample.tampered
    save(tmp_path / "others/square.png", np.zeros((9, 9), np.uint8))
    with pytest.raises(InputError, match="exactly one photo"):
        open_photos(outlined[0], tmp_path / "others")


def test_a_windows_alpha_lies_on_its_object(outlined, rng):
    photo = disc(outlined)
    for _ in range(30):
        window = photo.window(64, 1, rng)
        assert (window[..., 3] == 255).sum() > 50 and window[window[..., 3] == 255].mean() > 245
    assert not photo.window(64, 0, rng)[..., 3].any()


def test_an_outlined_object_is_what_gets_pasted(outlined, rng, monkeypatch):
    monkeypatch.setattr("mfcn_jax.augmentation.forging._history", lambda image, key, **_: image)
    photo = disc(outlined)
    settings, host = Forge(untouched=0.0, copy_move=0.0, blended=0.0), np.zeros((4, 96, 96), "f")
    run = jax.jit(lambda donor, key: forge(host, donor, key, settings))
    for seed in range(12):
        donor = forging_example(photo, photo, 96, 1, rng).donor.transpose(2, 0, 1).astype("f")
        image, mask, _ = map(np.asarray, run(donor, jax.random.key(seed)))
        assert mask.any() and (image[0][mask] > 40).mean() > 0.85


def test_palette_and_16_bit_label_maps_keep_their_objects(outlined, save):
    labels = np.zeros((150, 200), np.uint8)
    labels[:9], labels[20:40], labels[50] = 1, 15, 255
    palette, path = Image.fromarray(labels), outlined[1] / "disc.png"
    palette.putpalette([0, 0, 0, *[200, 0, 0] * 255])
    palette.save(path)
    assert not open_photos(*outlined)[0].read()[1].any()
    np.testing.assert_array_equal(read_objects(str(path)), labels * (labels < 255))
    save(path, labels * np.uint16(200))
    np.testing.assert_array_equal(read_objects(str(path))[[0, 10, 20, 50], 0], [1, 0, 2, 3])


def test_photos_that_share_a_stem_get_their_own_maps(tmp_path, save):
    for name in (
        "photos/a/1.jpg",
        "photos/b/1.jpg",
        "maps/a/1.jpg.png",
        "maps/b/1.png",
        "maps/2.png",
    ):
        save(tmp_path / name, np.zeros((9, 9), np.uint8))
    photos = open_photos(tmp_path / "photos", tmp_path / "maps")
    assert [sample.mask[-7:] for sample in photos] == ["jpg.png", "b/1.png"]
    assert [entry.path[-5:] for entry in photos.excluded] == ["2.png"]
