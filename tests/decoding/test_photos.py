import hashlib
import io
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError, open_dataset
from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.photos import each_image, read_photo


@pytest.fixture
def photo(photos):
    return photos[0][200:400, 100:400]


def framed(photo, widths, colour):
    top, bottom, left, right = widths
    canvas = np.empty(np.add(photo.shape, (top + bottom, left + right, 0)), np.uint8)
    canvas[...] = colour
    canvas[top : top + len(photo), left : left + photo.shape[1]] = photo
    return canvas


def margins(photo):
    (rows, columns), (height, width) = photo.box, photo.pixels.shape[:2]
    return rows.start, height - rows.stop, columns.start, width - columns.stop


def jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


@pytest.mark.parametrize(
    ("widths", "colour"),
    [
        ((35, 35, 0, 0), 0),
        ((0, 0, 51, 50), 0),
        ((13,) * 4, 255),
        ((20,) * 4, (200, 30, 90)),
        ((0, 43, 0, 0), 255),
        ((0, 30, 0, 70), 0),
        ((15, 60, 15, 15), 255),
    ],
)
def test_a_border_is_no_part_of_the_photo(photo, widths, colour):
    picture = framed(photo, widths, colour)
    exact = read_photo(picture)
    np.testing.assert_array_equal(exact.interior, photo)
    np.testing.assert_array_equal(exact.place(photo[..., 0]), framed(photo, widths, 0)[..., 0])
    assert exact.valid.sum() == photo[..., 0].size
    beyond = np.subtract(margins(read_photo(jpeg(picture))), widths)
    assert beyond.min() >= 0 and beyond.max() <= 2


def test_borders_within_borders_and_bars_against_a_night_sky(photo):
    assert margins(read_photo(framed(framed(photo, (9,) * 4, 255), (30, 30, 0, 0), 0))) == (
        39,
        39,
        9,
        9,
    )
    night = photo.copy()
    night[np.arange(200)[:, None] < 60 + 25 * np.sin(np.arange(300) / 30)] = 0
    assert margins(read_photo(framed(night, (30, 30, 0, 0), 0))) == (30, 30, 0, 0)


def test_a_sky_a_backdrop_and_a_pasted_rectangle_are_no_border(photo, photos, splices):
    rows, columns = np.ogrid[:200, :300]
    sky = np.where((rows < 60 + 25 * np.sin(columns / 30))[..., None], np.uint8(255), photo)
    studio = np.where((np.hypot(rows - 100, columns - 150) > 70)[..., None], np.uint8(255), photo)
    pasted = framed(photo, (40, 90, 30, 150), (180, 200, 230))
    blank = np.zeros_like(photo)
    pictures = [sky, studio, pasted, blank, *photos]
    sources = [*pictures, *map(jpeg, pictures), *(s.image for s in open_dataset(splices))]
    for index, found in enumerate(map(read_photo, sources)):
        assert margins(found) == (0, 0, 0, 0), index
        assert found.valid is None and found.interior is found.pixels


def test_what_is_transparent_is_no_evidence_and_draws_no_outline(photo):
    rows, columns = np.ogrid[:200, :300]
    inside = np.hypot((rows - 100) / 110, (columns - 150) / 160) < 1
    alpha = inside * np.uint8(255)
    hidden = [np.where(inside[..., None], photo, np.uint8(level)) for level in (0, 90)]
    first, second = (read_photo(np.dstack([colours, alpha])) for colours in hidden)
    np.testing.assert_array_equal(first.valid, inside)
    np.testing.assert_array_equal(first.interior, second.interior)
    assert (first.pixels[~inside] == 255).all() and not first.place(alpha + 1.0)[~inside].any()
    crossing = inside[:, 1:] != inside[:, :-1]
    steps = [abs(np.diff(p.astype(int), axis=1))[crossing].mean() for p in (first.interior, photo)]
    assert steps[0] < 1.5 * steps[1]


def test_transparent_margins_are_cut_off_and_an_invisible_picture_has_no_photo(photo):
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    np.testing.assert_array_equal(
        read_photo(np.pad(opaque, [(5, 9), (0, 3), (0, 0)])).interior, photo
    )
    invisible = read_photo(opaque * np.uint8([1, 1, 1, 0]))
    assert not invisible.valid.any() and (invisible.interior == 255).all()


def test_a_photo_keeps_its_file_and_a_changed_one_keeps_its_box(photo):
    content = jpeg(framed(photo, (32, 32, 0, 0), 0))
    found = pickle.loads(pickle.dumps(read_photo(content)))
    assert found.content == content and found.sha256 == hashlib.sha256(content).hexdigest()
    noisy = found.with_pixels(np.random.default_rng(0).integers(99, size=(264, 300, 3), dtype="u1"))
    assert noisy.box == found.box and noisy.content is None and noisy.sha256 != found.sha256


class Tensor:
    """What matters of a PyTorch tensor that requires gradients."""

    def __init__(self, values, attached=True):
        self.values, self.attached = values, attached

    def detach(self):
        return Tensor(self.values, False)

    def cpu(self):
        return self

    float = cpu

    def is_floating_point(self):
        return True

    def __array__(self, dtype=None, copy=None):
        assert not self.attached
        return self.values


def test_arrays_of_any_library_are_read(photo):
    for source in jnp.asarray(photo), Tensor(photo / 255), photo.astype(np.int64), photo.tolist():
        np.testing.assert_array_equal(read_image(source), photo)
    np.testing.assert_allclose(read_image(jnp.asarray(photo / 255, jnp.bfloat16)), photo, atol=1)
    wide = Image.fromarray(photo[..., 0].astype(np.int32))
    np.testing.assert_array_equal(read_image(wide), photo[..., :1].repeat(3, 2))


@pytest.mark.parametrize(
    "source",
    [
        None,
        5,
        {},
        ["a.png"],
        io.StringIO("a"),
        np.zeros((9, 9), "c8"),
        Image.new("I", (9, 9), 70000),
    ],
)
def test_what_is_no_image_is_refused(source):
    with pytest.raises(InputError):
        read_photo(source)


def test_one_image_is_not_taken_for_a_list(photo):
    for single in photo, photo[..., 0], jnp.asarray(photo), "a.png", Image.fromarray(photo), None:
        with pytest.raises(InputError, match="list of images"):
            each_image(single)
    assert len(each_image(np.stack([photo] * 3))) == len(each_image(np.array([*"abc"]))) == 3
