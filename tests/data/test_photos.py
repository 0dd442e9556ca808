import jax
import numpy as np
import pytest

from mfcn_jax import InputError
from mfcn_jax.data.photos import Photo, forging_example
from mfcn_jax.files.datasets import open_photos
from mfcn_jax.ops.forging import forge
from mfcn_jax.ops.settings import Forge


@pytest.fixture
def outlined(tmp_path, save):
    """A white disc on black, and its label map."""
    y, x = np.indices((150, 200))
    disc = np.hypot(y - 60, x - 120) < 30
    save(tmp_path / "photos/disc.png", np.dstack([disc * np.uint8(255)] * 3))
    save(tmp_path / "photos/objects/disc.png", disc * np.uint8(3))
    return tmp_path / "photos", tmp_path / "photos/objects"


def test_label_maps_pair_with_photos_and_are_not_taken_for_photos(outlined, save, tmp_path):
    (sample,) = open_photos(*outlined).samples
    assert sample.mask.endswith("objects/disc.png") and not sample.tampered
    save(tmp_path / "others/square.png", np.zeros((9, 9), np.uint8))
    with pytest.raises(InputError, match="has the name of a photo"):
        open_photos(outlined[0], tmp_path / "others")


def test_a_windows_cover_lies_on_its_object(outlined, rng):
    photo = Photo(*(str(folder / "disc.png") for folder in outlined))
    for _ in range(30):
        window = photo.window(64, 1, rng)
        assert (window[..., 3] == 255).sum() > 50 and window[window[..., 3] == 255].mean() > 245
    assert not photo.window(64, 0, rng)[..., 3].any()


def test_an_outlined_object_is_what_gets_pasted(outlined, rng, monkeypatch):
    monkeypatch.setattr("mfcn_jax.ops.forging._history", lambda image, key: image)
    photo = Photo(*(str(folder / "disc.png") for folder in outlined))
    settings, host = Forge(untouched=0.0, copy_move=0.0, blended=0.0), np.zeros((4, 96, 96), "f")
    run = jax.jit(lambda donor, key: forge(host, donor, key, settings))
    for seed in range(12):
        donor = forging_example(photo, photo, 96, 1, rng).donor.transpose(2, 0, 1).astype("f")
        image, mask, _ = map(np.asarray, run(donor, jax.random.key(seed)))
        assert mask.any() and (image[0][mask] > 40).mean() > 0.85
