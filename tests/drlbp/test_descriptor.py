import itertools
import math

import numpy as np
import pytest
import pywt
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.drlbp import DWTDRLBP
from mfcn_jax.drlbp.texture import bands, chroma


def plain_features(rgb, wavelet, grid):
    """The equations, pixel by pixel."""
    r, g, b = rgb.transpose(2, 0, 1).astype(int)
    y = 299 * r + 587 * g + 114 * b
    features = []
    for plane in np.floor((1000 * b - y) / 1772 + 0.5), np.floor((1000 * r - y) / 1402 + 0.5):
        low, details = pywt.dwt2(plane, wavelet, "symmetric")
        for band in low, *details:
            band = np.floor(256 * band + 0.499)
            height, width = band.shape
            at = np.pad(band, 1, "edge")
            for row, column in itertools.product(range(grid[0]), range(grid[1])):
                h = [0.0] * 256
                for i in range(height * row // grid[0], height * (row + 1) // grid[0]):
                    for j in range(width * column // grid[1], width * (column + 1) // grid[1]):
                        w = at[i : i + 3, j : j + 3]
                        ring = (
                            w[0, 0],
                            w[0, 1],
                            w[0, 2],
                            w[1, 2],
                            w[2, 2],
                            w[2, 1],
                            w[2, 0],
                            w[1, 0],
                        )
                        code = sum(2**bit for bit, value in enumerate(ring) if value >= w[1, 1])
                        h[code] += math.hypot(w[1, 2] - w[1, 0], w[2, 1] - w[0, 1]) / 2
                both = [h[i] + h[255 - i] for i in range(128)] + [
                    abs(h[i] - h[255 - i]) for i in range(128)
                ]
                features += [value / (sum(both) or 1) for value in both]
    return features


@pytest.mark.parametrize(
    ("wavelet", "grid"), [("haar", (1, 1)), ("haar", (2, 3)), ("db4", (1, 1)), ("bior2.2", (2, 1))]
)
def test_features_equal_the_equations(photos, rng, wavelet, grid):
    images = [
        photos[0][200:233, 300:345],
        rng.choice(np.uint8([0, 255]), (16, 12, 3)),
        photos[1][200:201, 300:301],
        photos[1][200:203, 300:302],
        np.full((9, 9, 3), (200, 30, 90), np.uint8),
    ]
    grey = photos[0][:10, :11, 0]
    found = DWTDRLBP(wavelet, grid).transform([*images, grey])
    expected = [plain_features(image, wavelet, grid) for image in [*images, np.dstack([grey] * 3)]]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found[0].any() and not found[-2:].any()


def test_a_file_and_its_array_differ_only_with_stored_chroma(tmp_path, save, photos):
    path = save(tmp_path / "a.jpg", photos[1][100:200, 200:330])
    inputs = [path, np.asarray(Image.open(path))]
    from_file, from_array = DWTDRLBP().transform(inputs)
    np.testing.assert_array_equal(from_file, from_array)
    stored, decoded = DWTDRLBP(chroma="stored").transform(inputs)
    np.testing.assert_array_equal(decoded, from_array)
    assert 0 < abs(stored - decoded).sum() < 4


@pytest.mark.parametrize(
    "settings", [{"wavelet": "har"}, {"grid": 0}, {"chroma": "raw"}, {"jpeg_quality": 0}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        DWTDRLBP(**settings).fit()


def test_a_photo_of_several_strips_has_pywavelets_bands(photos):
    plane = chroma(photos[0])[1]
    np.testing.assert_array_equal(plane[-9:], chroma(photos[0][-9:])[1])
    low, details = pywt.dwt2(plane, "db4")
    np.testing.assert_allclose(np.divide(bands(plane, "db4"), 256), [low, *details], atol=0.003)
