"""Files from encoders other than Pillow's, against the samples that went in or another decoder."""

import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import png
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.decoding.formats import displayed_size
from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.photos import read_photo
from mfcn_jax.decoding.raster import Unsupported

# From the EXIF standard: where the stored first row and first column are shown.
SHOWN = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: np.fliplr(np.rot90(a, -1)),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.fliplr(np.rot90(a)),
    8: np.rot90,
}
ORIENTATIONS = st.integers(1, 8)
SEEDS = st.integers(0, 999)


def picture(seed, channels):
    """Smooth values in 0..1 that no flip or turn leaves alike."""
    rng = np.random.default_rng(seed)
    rows, columns = np.ogrid[: rng.integers(17, 40), : rng.integers(41, 60)]
    waves = [np.sin(rows / a + b) * np.cos(columns / c) for a, b, c in rng.uniform(4, 9, (5, 3))]
    return np.dstack(waves[:channels]) / 2 + 0.5


def whole(values, bits):
    return np.rint(values * (2**bits - 1)).astype(f"u{1 if bits <= 8 else 2 if bits <= 16 else 4}")


def on_white(values):
    """Grey or RGB in 0..1, perhaps with alpha, as a viewer shows it."""
    if values.shape[2] in (2, 4):
        values = values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]
    return np.broadcast_to(values * 255, (*values.shape[:2], 3))


def exif(orientation):
    return b"II*\0\x08\0\0\0" + struct.pack("<HHHIHHI", 1, 274, 3, 1, orientation, 0, 0)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def check(content, expected, orientation=1, within=2.5):
    expected = SHOWN[orientation](expected)
    assert displayed_size(content) == expected.shape[:2]
    np.testing.assert_allclose(read_image(content), expected, atol=within)


@settings(max_examples=250)
@given(
    seed=SEEDS,
    colours=st.sampled_from(["minisblack", "miniswhite", "rgb", "separated", "palette"]),
    depth=st.sampled_from([1, 4, 8, 8, 8, 12, 16, 32, "f2", "f4", "f8"]),
    alpha=st.sampled_from([None, None, "unassalpha", "assocalpha"]),
    planar=st.booleans(),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
    layout=st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "tile": st.sampled_from([None, (16, 16)]),
            "rowsperstrip": st.sampled_from([None, 5]),
        }
    ),
    orientation=ORIENTATIONS,
)
def test_every_tiff(
    tmp_path_factory, seed, colours, depth, alpha, planar, compression, layout, orientation
):
    if colours == "palette":
        depth, alpha = depth if depth in (4, 8, 16) else 8, None
    if depth in (1, 4, 12):  # tifffile packs bits rightly only in little-endian strips.
        alpha, compression, layout = None, None, layout | {"tile": None, "byteorder": "<"}
        colours = (
            "minisblack" if colours == "separated" or (depth, colours) == (1, "rgb") else colours
        )
    count = {"rgb": 3, "separated": 4}.get(colours, 1)
    values = picture(seed, count + bool(alpha))
    if alpha == "assocalpha":
        values[..., -1] = 0.5 + values[..., -1] / 2
        values[..., :-1] *= values[..., -1:]
    floating = isinstance(depth, str)
    stored = values.astype(depth) if floating else whole(values, depth)
    values = stored / np.float64(1 if floating else 2**depth - 1)
    shown, opacity = values[..., :count], values[..., count:]
    shown = shown / opacity if alpha == "assocalpha" else shown
    options = {"extrasamples": [alpha]} if alpha else {}
    if colours == "miniswhite":
        shown = 1 - shown
    elif colours == "separated":
        shown = (1 - shown[..., :3]) * (1 - shown[..., 3:])
    elif colours == "palette":
        table = np.random.default_rng(seed).integers(65536, size=(3, 256**stored.itemsize))
        options["colormap"], shown = table.astype("u2"), table.T[stored[..., 0]] / 65535
    if depth in (4, 12):
        options["bitspersample"] = depth
    if stored.shape[2] == 1:
        stored = stored[..., 0].astype(bool if depth == 1 else stored.dtype)
    else:
        options["planarconfig"] = "separate" if planar else "contig"
        stored = np.moveaxis(stored, 2, 0) if planar else stored
    path = tmp_path_factory.getbasetemp() / "any.tif"
    options |= layout | {"photometric": colours, "compression": compression}
    tifffile.imwrite(path, stored, extratags=[(274, 3, 1, orientation)], **options)
    check(path, on_white(np.dstack([shown, opacity])), orientation)


@settings(max_examples=150)
@given(
    seed=SEEDS,
    channels=st.integers(1, 4),
    depth=st.sampled_from([1, 2, 4, 8, 16]),
    interlace=st.booleans(),
    keyed=st.booleans(),
    late=st.booleans(),
    orientation=ORIENTATIONS,
)
def test_every_png(seed, channels, depth, interlace, keyed, late, orientation):
    depth = depth if channels == 1 else max(depth, 8)
    stored = whole(picture(seed, channels), depth)
    values, (height, width) = stored / (2**depth - 1), stored.shape[:2]
    options = {"greyscale": channels < 3, "alpha": channels in (2, 4), "interlace": interlace}
    if keyed and channels in (1, 3):
        options["transparent"] = tuple(stored[3, 3].tolist())
        values = np.dstack([values, (stored != stored[3, 3]).any(2)])
    writer = png.Writer(width, height, bitdepth=depth, **options)
    writer.write(file := io.BytesIO(), stored.reshape(height, -1).tolist())
    content, place = file.getvalue(), -12 if late else 33
    content = content[:place] + chunk(b"eXIf", exif(orientation)) + content[place:]
    check(content, on_white(values), orientation)


@given(
    seed=SEEDS,
    channels=st.sampled_from([1, 3]),
    subsampling=st.sampled_from(["444", "422", "420", "411", "440"]),
    depth=st.sampled_from([8, 8, 8, 12]),
    orientation=ORIENTATIONS,
)
def test_every_jpeg(seed, channels, subsampling, depth, orientation):
    stored = whole(picture(seed, channels), depth).squeeze()
    options = {"subsampling": subsampling} if channels == 3 else {}
    content = imagecodecs.jpeg8_encode(stored, 90, bitspersample=depth, **options)
    segment = b"Exif\0\0" + exif(orientation)
    tagged = content[:2] + b"\xff\xe1" + struct.pack(">H", len(segment) + 2) + segment + content[2:]
    if depth == 12:
        with pytest.raises(Unsupported, match="unsupported kind of JPEG"):
            read_image(tagged)
    else:
        check(tagged, on_white(np.atleast_3d(imagecodecs.jpeg8_decode(content)) / 255), orientation)


def netpbm(stored, depth):
    header = f"P{5 if stored.ndim == 2 else 6} {stored.shape[1]} {len(stored)} {2**depth - 1}\n"
    return header.encode() + stored.astype(stored.dtype.newbyteorder(">")).tobytes()


def heic(stored, depth):
    mode = ("L", "LA", "RGB", "RGBA")[np.atleast_3d(stored).shape[2] - 1]
    mode, stored = (f"{mode};16", stored << (16 - depth)) if depth > 8 else (mode, stored)
    file = io.BytesIO()
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0} if "R" in mode else {}
    pillow_heif.encode(
        mode, stored.shape[1::-1], stored.tobytes(), file, **{"quality": -1} | options
    )
    return file.getvalue()


ENCODERS = {
    "ppm": (netpbm, (1, 3), (4, 8, 10, 16)),
    "bmp": (lambda a, _: imagecodecs.bmp_encode(a), (1, 3), (8,)),
    "gif": (lambda a, _: imagecodecs.gif_encode(a), (1,), (8,)),
    "webp": (lambda a, _: imagecodecs.webp_encode(a, lossless=True), (3, 4), (8,)),
    "avif": (
        lambda a, d: imagecodecs.avif_encode(a, bitspersample=d, speed=10),
        (1, 2, 3, 4),
        (8, 10, 12),
    ),
    "jp2": (
        lambda a, d: imagecodecs.jpeg2k_encode(a, bitspersample=d),
        (1, 2, 3, 4),
        (4, 8, 12, 16),
    ),
    "heic": (heic, (1, 3, 4), (8, 10)),
}


@pytest.mark.parametrize(
    ("name", "channels", "depth"),
    [(name, c, d) for name, (_, cs, ds) in ENCODERS.items() for c in cs for d in ds],
)
def test_every_other_format(name, channels, depth):
    stored = whole(picture(depth + channels, channels), depth)
    content = bytes(ENCODERS[name][0](stored.squeeze(), depth))
    check(content, on_white(stored / (2**depth - 1)))


@pytest.mark.parametrize("suffix", ["webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", SHOWN)
def test_orientation_in_newer_formats(tmp_path, save, suffix, orientation):
    pillow_heif.register_heif_opener()
    stored = whole(picture(0, 1), 8).repeat(3, 2)
    options = {"quality": 95, "exif": b"Exif\0\0" + exif(orientation)}
    check(save(tmp_path / f"a.{suffix}", stored, **options), stored, orientation, within=12)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
@pytest.mark.parametrize("compression", [None, "jpeg", "zlib"])
def test_a_tiff_of_any_colour_space_is_right_or_unsupported(planar, photometric, compression):
    rgb = stored = whole(picture(1, 3), 8)
    if photometric == "ycbcr":
        stored = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    tifffile.imwrite(
        file := io.BytesIO(),
        np.moveaxis(stored, 2, 0) if planar else stored,
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        compression=compression,
    )
    try:
        assert abs(read_image(file) - rgb.astype(int)).mean() < 4
    except Unsupported:
        assert photometric == "ycbcr"


@pytest.mark.parametrize(
    "values", [np.full((9, 9), -5, "i2"), np.full((9, 9), 80.0, "f4"), np.zeros((9, 9), "c8")]
)
def test_a_tiff_without_a_scale_is_unsupported_and_not_damaged(values):
    tifffile.imwrite(file := io.BytesIO(), values)
    with pytest.raises(Unsupported, match="unsupported kind of TIFF"):
        read_image(file)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_is_read_without_its_end_marker_but_not_without_data(options):
    noise = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", **options)
    content = file.getvalue()
    for cut in 1, 2:
        np.testing.assert_array_equal(read_image(content[:-cut]), read_image(content))
    for length in range(content.index(b"\xff\xda"), len(content) - 4):
        with pytest.raises(InputError):
            read_image(content[:length])


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png", "mpo", "heic", "avif"])
def test_frames_are_counted(tmp_path, save, suffix):
    pillow_heif.register_heif_opener()
    first, *others = (np.full((32, 32, 3), level, np.uint8) for level in (200, 100, 0))
    more = [Image.fromarray(other) for other in others]
    photo = read_photo(save(tmp_path / f"a.{suffix}", first, save_all=True, append_images=more))
    assert (photo.frame, photo.frames) == (0, 3) and abs(photo.pixels.mean() - 200) < 2


def test_a_thumbnail_is_no_frame():
    full = whole(picture(0, 3), 8)
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(full[::2, ::2], subfiletype=1)
        writer.write(full)
    check(file, full)
    assert read_photo(file).frames == 1


def test_a_turned_tiff_that_pillow_has_opened_is_not_scrambled(tmp_path, save):
    grey = whole(picture(0, 1), 8)
    with Image.open(save(tmp_path / "a.tif", grey[..., 0], tiffinfo={274: 6})) as image:
        np.testing.assert_array_equal(read_image(image), np.rot90(grey, -1).repeat(3, 2))


def test_plain_files_change_no_setting_and_need_no_large_library(tmp_path, save):
    files = [save(tmp_path / f"a.{s}", whole(picture(0, 3), 8)) for s in ("jpg", "tif", "png")]
    header = chunk(b"IHDR", struct.pack(">II5B", 12000, 9000, 8, 0, 0, 0, 0))
    (large := tmp_path / "large.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")
    )
    program = """
import sys, warnings
from PIL import Image, ImageFile
from mfcn_jax.decoding.images import pixel_count, read_image
state = lambda: (list(warnings.filters), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)
warnings.simplefilter("error", Image.DecompressionBombWarning)
before = state()
assert pixel_count(sys.argv[1]) == 108_000_000
for path in sys.argv[2:]:
    read_image(path)
assert state() == before and not {"tifffile", "imagecodecs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, large, *files], check=True)
