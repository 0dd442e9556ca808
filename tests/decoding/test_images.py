import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.decoding.images import displayed_size, read_image
from mfcn_jax.decoding.masks import BLACK, GREEN, read_map, read_mask

pillow_heif.register_heif_opener()
MASK = np.pad(np.ones((16, 24), bool), [(8, 16), (16, 8)])
WHITE_ON_BLACK = MASK * np.uint8(255)


@pytest.fixture
def photo(photos):
    return photos[1][150:214, 250:346]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_photo_is_read_as_it_is_displayed(tmp_path, save, photo, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(photo, {1: 0, 3: 2, 6: 1, 8: 3}[orientation])
    options = {} if suffix == "tif" else {"quality": 95}
    path = save(tmp_path / f"a.{suffix}", stored, exif=exif.tobytes(), **options)
    assert displayed_size(path) == photo.shape[:2]
    assert abs(read_image(path) - photo.astype(int)).mean() < 7


def test_other_modes_give_the_same_pixels(tmp_path, save, photo):
    grey = np.repeat(photo[..., :1], 3, 2)
    deep = grey[..., 0].astype(np.uint16) * 257
    Image.fromarray(photo).convert("CMYK").save(tmp_path / "cmyk.tif")
    frames = save(
        tmp_path / "frames.tif", photo, save_all=True, append_images=[Image.new("RGB", (5, 5))]
    )
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    for source in (
        tmp_path / "cmyk.tif",
        frames,
        save(tmp_path / "a.png", opaque),
        opaque,
        photo / 255,
    ):
        np.testing.assert_array_equal(read_image(source), photo)
    for source in (
        save(tmp_path / "b.png", deep),
        save(tmp_path / "b.tif", deep),
        deep,
        grey[..., 0],
    ):
        np.testing.assert_array_equal(read_image(source), grey)


@pytest.mark.parametrize(
    "array",
    [np.zeros((3, 9, 9)), np.zeros((0, 5)), np.full((5, 5), 200.0), np.full((5, 5), np.nan)],
)
def test_an_ambiguous_array_is_refused(array):
    with pytest.raises(InputError):
        read_image(array)


def test_bad_files_are_refused_by_name(tmp_path, save, photo):
    whole = save(tmp_path / "a.png", photo).read_bytes()
    header = b"IHDR" + struct.pack(">II", 20000, 9000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    for content, message in (b"", "empty"), (whole[:500], "truncated"), (huge, "179 megapixels"):
        (tmp_path / "bad.png").write_bytes(content)
        with pytest.raises(InputError, match=f"bad.png .*{message}"):
            read_image(tmp_path / "bad.png")


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA"])
@pytest.mark.parametrize("top", [1, 255])
def test_masks_read_alike(tmp_path, mode, top):
    image = Image.fromarray(MASK * np.uint8(255 if mode == "1" else top))
    image.convert(mode).save(tmp_path / "m.png")
    np.testing.assert_array_equal(read_mask(str(tmp_path / "m.png")), MASK)


def test_unusual_masks_read_alike(tmp_path, save):
    rim = np.where(np.roll(MASK, 1, 0) & ~MASK, 90, WHITE_ON_BLACK).astype(np.uint8)
    labels = Image.fromarray(MASK.astype(np.uint8)).convert("P")
    labels.putpalette([0, 0, 0, 128, 0, 0])
    labels.save(tmp_path / "labels.png")
    painted = np.dstack([np.full((*MASK.shape, 3), 255, np.uint8), WHITE_ON_BLACK])
    others = {
        "rim.png": rim,
        "lossy.jpg": WHITE_ON_BLACK,
        "regions.png": MASK * np.uint8(np.arange(48) % 3 + 1),
        "deep.png": MASK * np.uint16(65535),
        "painted.png": painted,
    }
    for path in [tmp_path / "labels.png", *(save(tmp_path / n, a) for n, a in others.items())]:
        np.testing.assert_array_equal(read_mask(str(path)), MASK)
    np.testing.assert_array_equal(
        read_mask(str(save(tmp_path / "b.png", 255 - WHITE_ON_BLACK)), BLACK), MASK
    )


def test_a_colour_mask_needs_its_rule(tmp_path, save):
    path = str(
        save(
            tmp_path / "colour.png",
            np.where(MASK[..., None], [0, 200, 0], [255, 0, 0]).astype(np.uint8),
        )
    )
    np.testing.assert_array_equal(read_mask(path, GREEN), MASK)
    for read in read_mask, read_map:
        with pytest.raises(InputError, match=r"colour.png is a colour"):
            read(path)


def test_an_upload_reads_like_a_file_and_a_cut_one_is_named(tmp_path, save, photos):
    content = save(tmp_path / "a.jpg", photos[0]).read_bytes()
    np.testing.assert_array_equal(read_image(io.BytesIO(content)), read_image(tmp_path / "a.jpg"))
    with pytest.raises(InputError, match="the image cannot be read"):
        read_image(Image.open(io.BytesIO(content[:5000])))
