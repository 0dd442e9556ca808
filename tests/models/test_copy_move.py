import io

import jax
import numpy as np
import pytest
from PIL import Image

from mfcn_jax.decoding.images import mirror_pad
from mfcn_jax.models.copy_move import features_at_matches, find_matches

find = jax.jit(find_matches)


def grey(image):
    return np.asarray(Image.fromarray(image).convert("L"), np.float32)[None]


@pytest.mark.parametrize("offset", [(61, 35), (-50, 83), (0, -77)])
def test_a_copy_and_its_source_point_at_each_other_after_jpeg(photos, offset):
    image = photos[0][235:427, 320:576].copy()
    source = np.s_[64:112, 96:144]
    copy = tuple(slice(s.start + m, s.stop + m) for s, m in zip(source, offset, strict=True))
    image[copy] = image[source]
    Image.fromarray(image).save(saved := io.BytesIO(), "JPEG", quality=50)
    measures, offsets = (np.asarray(x)[0] for x in find(grey(np.asarray(Image.open(saved)))))
    for place, towards in (source, offset), (copy, np.negative(offset)):
        centre = tuple((s.start + 24) // 4 for s in place)
        assert tuple(offsets[centre]) == tuple(np.mod(towards, (192, 256)))
        assert measures[centre][2] < np.median(measures[..., 2]) - 0.5


def test_neither_padding_nor_a_blank_image_has_matches(photos):
    padded = mirror_pad(photos[0][330:380, 400:460], 192, 256)
    assert np.asarray(find(grey(padded))[0])[0, 2:10, 2:13, 2].min() > np.log(0.4)
    np.testing.assert_allclose(find(grey(padded * 0 + 200))[0][..., 2], 0, atol=0.03)


def test_features_are_fetched_from_the_match(rng):
    features = rng.random((2, 4, 6, 3), np.float32)
    offsets = np.broadcast_to([15, 41], (2, 8, 12, 2))
    np.testing.assert_array_equal(
        features_at_matches(features, offsets, 8), np.roll(features, (-2, -5), (1, 2))
    )
