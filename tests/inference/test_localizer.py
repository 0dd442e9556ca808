import multiprocessing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.special import logit

from mfcn_jax import MFCN, InputError, Localizer
from mfcn_jax.decoding.images import pyramid
from mfcn_jax.inference.enhancement import enhance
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


def test_a_path_an_image_and_an_array_give_the_same(model_file, splices):
    localizer, path = Localizer.load(model_file.parent), splices / "images/s3.png"
    found = localizer(path)
    for other in (
        Image.open(path),
        np.asarray(Image.open(path)),
        str(path),
        jnp.asarray(Image.open(path)),
    ):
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
    assert found.levels.max() >= 128
    np.testing.assert_array_equal(found.levels >= 128, papers_steps(surface, edge))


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


@pytest.mark.parametrize("kind", ["bars", "border", "transparent"])
def test_a_frame_changes_neither_the_map_nor_the_score(model_file, photos, rng, kind):
    localizer, photo = Localizer.load(model_file), photos[0][200:300, 200:340]
    top, left = (30, 0) if kind == "bars" else (20, 24)
    pad = [(top, top), (left, left), (0, 0)]
    framed = np.pad(photo, pad, constant_values=255 * (kind == "border"))
    if kind == "transparent":
        framed = np.pad(np.dstack([photo, np.full((100, 140), 255, np.uint8)]), pad)
        framed[:top, :, :3] = rng.integers(256, size=3)  # Hidden colours are no evidence.
    bare, found = localizer(photo), localizer(framed)
    assert bare.levels.any() and found.score == bare.score
    np.testing.assert_array_equal(found.levels, np.pad(bare.levels, pad[:2]))
    np.testing.assert_array_equal(found.edge, np.pad(bare.edge, pad[:2]))


def test_jaxs_global_settings_do_not_change_a_map(model_file, photos):
    image = photos[0][:64, :64]
    expected = Localizer.load(model_file)(image).probability
    with (
        jax.enable_x64(),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
    ):
        found = Localizer.load(model_file)(image).probability
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_loading_is_an_error_that_names_it(model_file, photos):
    localizer, context = Localizer.load(model_file), multiprocessing.get_context("fork")
    messages = context.Queue()

    def child():
        for attempt in lambda: localizer(photos[0]), lambda: Localizer.load(model_file):
            try:
                attempt()
            except RuntimeError as error:
                messages.put(str(error))

    process = context.Process(target=child, daemon=True)
    process.start()
    assert "spawn" in messages.get(timeout=60) and "forked" in messages.get(timeout=60)
    process.join()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: Localizer(model), "Localizer.load"),
        (lambda _: Localizer(MFCN("tiny", seed=None)), "Model"),
        (lambda _: Localizer(7), "not int"),
        (lambda _: Localizer.load(7), "not int"),
        (lambda _: Localizer(np.mean, "surface"), "only to a network"),
        (lambda _: Localizer(np.mean, precision="float32"), "only to a network"),
        (lambda _: Localizer.load("numpy:mean", threshold=0.3), "only to a network"),
        (lambda _: Localizer.load("numpy:mean", encoder="a:B"), "only to a network"),
        (lambda _: Localizer.load("numpy:absent"), "cannot be imported"),
        (lambda model: Localizer.load(model, threshold="0.4"), "a number between"),
        (lambda model: Localizer.load(model, edge_threshold=0.4), "no effect"),
        (lambda model: Localizer.load(model, precision="half"), "bfloat16"),
        (lambda _: Localizer(np.mean).each(np.zeros((40, 50, 3), np.uint8)), "in a list"),
        (lambda _: Localizer(np.mean).each("photo.jpg"), "in a list"),
        (lambda _: Localizer(np.mean)(None), "NoneType"),
    ],
)
def test_a_wrong_input_is_named(model_file, call, message):
    with pytest.raises(InputError, match=message):
        call(model_file)
