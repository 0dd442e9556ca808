import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.special import logit

from mfcn_jax import MFCN, InputError, Localizer
from mfcn_jax.decoding.images import pyramid
from mfcn_jax.inference.enhancement import enhance
from mfcn_jax.inference.tiling import SIDES, cut
from mfcn_jax.models.file import Model


def papers_steps(surface, edge):
    return surface & ndimage.binary_fill_holes(edge)


def test_enhancement_is_the_papers_four_steps_at_every_threshold(rng):
    fields = ndimage.gaussian_filter(rng.standard_normal((2, 60, 70)), (0, 2, 2))
    surface, edge = (128 + 300 * fields).clip(0, 255).astype(np.uint8)
    surface = np.pad(surface[1:-1, 1:-1], 1)
    enhanced = enhance(surface, edge)
    for level in range(256):
        np.testing.assert_array_equal(
            enhanced >= level, papers_steps(surface >= level, edge >= level)
        )


def test_enhancement_keeps_a_region_that_touches_the_frame():
    region = np.zeros((30, 30), bool)
    region[:12, :15] = True
    edge = ndimage.binary_dilation(region) & ndimage.binary_dilation(~region)
    stray = np.roll(region, (16, 14), (0, 1))
    assert papers_steps(region, edge).sum() < region.sum() / 4
    np.testing.assert_array_equal(
        enhance(np.float32(region | stray), np.float32(edge)) > 0.5, region
    )


@given(st.integers(1, 3000), st.integers(1, 600))
def test_tiles_cover_any_size_without_seams(height, width):
    image = (np.indices((height, width)).sum(0) % 251).astype(np.uint8)[..., None]
    logits = np.zeros((1, height, width), np.float32)
    for tile in cut(image, logits):
        assert set(tile.shape) <= set(SIDES)
        tile.add(tile.pixels().transpose(2, 0, 1))
    assert abs(logits[0] - image[..., 0]).max() < 1e-3


def test_many_sizes_compile_little_and_each_gets_the_map_it_gets_alone(model_file, photos, rng):
    localizer, compilations = Localizer.load(model_file), []
    sizes = zip(rng.permutation(640)[:200] + 1, rng.permutation(640)[:200] + 1, strict=True)
    large = np.tile(photos[0], (2, 1, 1))
    images = [large[:height, :width] for height, width in sizes]
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compilations.append(name)
    )
    together = list(localizer.predict(images))
    assert 0 < compilations.count("/jax/core/compile/backend_compile_duration") <= 12
    for image, levels in list(zip(images, together, strict=True))[::10]:
        assert levels.shape == image.shape[:2]
        np.testing.assert_array_equal(localizer(image).levels, levels)


def test_a_path_an_image_and_an_array_give_the_same(model_file, splices):
    localizer, path = Localizer.load(model_file.parent), splices / "images/s3.png"
    found = localizer(path)
    for other in Image.open(path), np.asarray(Image.open(path)), str(path):
        np.testing.assert_array_equal(localizer(other).probability, found.probability)
    assert found.surface.shape == found.edge.shape == found.mask.shape == (72, 80)
    assert found.mask.any() and found.verdict == "possible splice" and 0.5 < found.score <= 1


def test_two_separate_thresholds_give_the_papers_steps(model_file, splices):
    path = splices / "images/s5.png"
    raw = Localizer.load(model_file, threshold=0.5, edge_threshold=0.5, method="edge-enhanced")(
        path
    )
    surface, edge = raw.surface >= 0.6, raw.edge >= 0.3
    edge[[0, -1]] |= surface[[0, -1]]
    edge[:, [0, -1]] |= surface[:, [0, -1]]
    found = Localizer.load(model_file, threshold=0.6, edge_threshold=0.3, method="edge-enhanced")(
        path
    )
    assert found.mask.any()
    np.testing.assert_array_equal(found.mask, papers_steps(surface, edge))


def test_an_sfcn_cannot_enhance():
    with pytest.raises(InputError, match="no edge branch"):
        Localizer(Model(MFCN("tiny", edge=False)), "edge-enhanced")


def test_a_large_photos_levels_are_its_rounded_probability(model_file, photos):
    found = Localizer.load(model_file).changed("surface", sides=(100,))(photos[0])
    np.testing.assert_array_equal(found.levels, np.rint(255 * found.probability))


@pytest.mark.parametrize(
    "longer, chosen",
    [(200, [200]), (384, [384]), (640, [256, 384, 640]), (6000, [256, 384, 672, 1248])],
)
def test_a_coarser_scale_is_added_only_well_below_the_finest(longer, chosen):
    assert pyramid((longer // 2, longer), (256, 384, 672, 1248)) == [(s // 2, s) for s in chosen]


def test_mirroring_averages_the_two_views(model_file, photos):
    plain, image = Localizer.load(model_file, threshold=0.5), photos[0][:70, :90]

    def log_odds(localizer, image):
        return logit(localizer(image).surface.astype(float))

    expected = (log_odds(plain, image) + log_odds(plain, image[:, ::-1])[:, ::-1]) / 2
    found = log_odds(plain.changed("surface", mirror=True), image)
    np.testing.assert_allclose(found, expected, atol=0.01)
