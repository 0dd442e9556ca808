import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.decoding.images import read_image


@pytest.fixture
def photo(photos):
    return photos[1][150:214, 250:346]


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


def test_an_upload_reads_like_a_file_and_a_cut_one_is_named(tmp_path, save, photos):
    content = save(tmp_path / "a.jpg", photos[0]).read_bytes()
    np.testing.assert_array_equal(read_image(io.BytesIO(content)), read_image(tmp_path / "a.jpg"))
    with pytest.raises(InputError, match="the image cannot be read"):
        read_image(Image.open(io.BytesIO(content[:5000])))
