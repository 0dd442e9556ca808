import io

import numpy as np
import png
import pytest
from PIL import Image
from scipy import ndimage

from mfcn_jax import InputError
from mfcn_jax.decoding.maps import read_map, to_levels
from mfcn_jax.decoding.masks import BLACK, GREEN, read_mask

MASK = np.pad(np.ones((32, 48), bool), [(16, 32), (32, 16)])
ONES, FULL = MASK * np.uint8(1), MASK * np.uint8(255)
RIM = ndimage.binary_dilation(MASK, iterations=3) & ~MASK
VOID = np.where(RIM, np.uint8(255), ONES)
RIGHT = np.arange(96) >= 56
OTHER = np.pad(np.ones((24, 28), bool), [(54, 2), (2, 66)])


def file(values, format="PNG", **options):
    image = values if isinstance(values, Image.Image) else Image.fromarray(values)
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(colours + [0] * (765 - len(colours)) + [224, 224, 192])
    return file(image)


def deep_colour():
    rows = ONES.repeat(3, 1).tolist()
    png.Writer(96, 80, greyscale=False, bitdepth=16).write(content := io.BytesIO(), rows)
    return content.getvalue()


def rgba(colour, hidden):
    return file(np.where(MASK[..., None], [*colour, 255], [*hidden, 0]).astype(np.uint8))


ALIKE = {
    **{
        f"{mode} {top}": file(Image.fromarray(ONES * np.uint8(top)).convert(mode))
        for mode in ("L", "P", "RGB", "RGBA", "LA")
        for top in (1, 255)
    },
    "bilevel": file(MASK),
    "grey rim": file(np.where(np.roll(MASK, 1, 0) & ~MASK, np.uint8(90), FULL)),
    "stray ones": file(np.where(np.indices(MASK.shape).sum(0) % 7 == 0, FULL | 1, FULL)),
    "grey background": file(np.maximum(FULL, 30)),
    "jpeg": file(FULL, "JPEG"),
    "png of a jpeg": file(Image.open(io.BytesIO(file(FULL, "JPEG", quality=60)))),
    "lossless webp of ones": file(ONES, "WEBP", lossless=True),
    "numbered regions": file(MASK * np.uint8(np.arange(96) % 3 + 1)),
    "many instances": file(MASK * np.uint8(np.arange(96) // 12 + np.arange(80)[:, None] // 8 * 4)),
    "16 bits": file(MASK * np.uint16(65535)),
    "16-bit colour ones": deep_colour(),
    "floats": file(MASK * np.float32(0.9), "TIFF"),
    "float labels": file(MASK * np.float32(1 + 2 * RIGHT), "TIFF"),
    "void rim": file(VOID),
    "void rim in rgb": file(np.dstack([VOID] * 3)),
    "void rim in 16 bits": file(np.where(RIM, np.uint16(65535), ONES)),
    "void as -1": file(np.where(RIM, -1, ONES.astype(np.int32)), "TIFF"),
    "voc": paletted(VOID, [0, 0, 0, 128, 0, 0]),
    "voc labels": paletted(MASK * (1 + RIGHT), [0, 0, 0, 128, 0, 0, 0, 128, 0]),
    "black is index 1": paletted(~MASK, [255, 0, 0, 0, 0, 0]),
    "red on black": file(FULL[..., None] * np.uint8([1, 0, 0])),
    "ones in red": file(ONES[..., None] * np.uint8([1, 0, 0])),
    "white layer": rgba((255, 255, 255), (255, 255, 255)),
    "black strokes": rgba((0, 0, 0), (255, 255, 255)),
    "blue strokes": rgba((0, 0, 255), (0, 0, 0)),
}
AMBIGUOUS = {
    "a region of 1 and one of 255": file(np.where(OTHER, np.uint8(255), ONES)),
    "two greys": file(np.where(OTHER, np.uint8(80), FULL)),
    "no background": file(ONES + 1),
    "lossy ones": file(ONES, "JPEG", quality=100),
    "two colours": file(np.dstack([FULL, OTHER * np.uint8(255), 0 * ONES])),
    "not a number": file(np.where(MASK, np.nan, 0).astype(np.float32), "TIFF"),
}


@pytest.mark.parametrize("name", ALIKE)
def test_masks_read_alike(name):
    np.testing.assert_array_equal(read_mask(ALIKE[name]), MASK)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_mask_is_named(tmp_path, name):
    (tmp_path / "m.png").write_bytes(AMBIGUOUS[name])
    with pytest.raises(InputError, match=r"m\.png .*white on black"):
        read_mask(str(tmp_path / "m.png"))


@pytest.mark.parametrize("sigma", [0.6, 2, 12])
def test_a_soft_mask_is_cut_at_half(sigma):
    soft = ndimage.gaussian_filter(np.kron(FULL, np.ones((4, 4), np.uint8)), sigma)
    np.testing.assert_array_equal(read_mask(file(soft)), soft > soft.max() / 2)


def test_other_rules(tmp_path, save):
    np.testing.assert_array_equal(read_mask(file(255 - FULL), BLACK), MASK)
    colours = np.where(MASK[..., None], [0, 200, 0], [255, 0, 0]).astype(np.uint8)
    path = str(save(tmp_path / "colour.png", colours))
    np.testing.assert_array_equal(read_mask(path, GREEN), MASK)
    for read in read_mask, read_map:
        with pytest.raises(InputError, match=r"colour.png is a colour"):
            read(path)
    with pytest.raises(InputError, match="is grey"):
        read_mask(file(FULL), GREEN)


@pytest.mark.parametrize(
    "values", [MASK, ONES, FULL, ONES.astype("i4"), MASK * np.float32(1), MASK * np.uint16(65535)]
)
def test_a_map_of_0_and_1_is_a_mask(tmp_path, save, values):
    np.savez(tmp_path / "m.npz", map=values)
    for path in tmp_path / "m.npz", save(tmp_path / "m.tif", values):
        np.testing.assert_array_equal(read_map(str(path)), FULL)
    np.testing.assert_array_equal(to_levels(values), FULL)


def test_our_own_faint_map_stays_faint(tmp_path, save):
    np.testing.assert_array_equal(read_map(str(save(tmp_path / "m.png", ONES)), ours=True), ONES)
    for wrong in MASK * 2.0, MASK * 300, ONES - 1.0, "a":
        with pytest.raises(InputError):
            to_levels(wrong)
