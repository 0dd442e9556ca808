import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mfcn_jax.kernels.convolution import conv_general_dilated
from mfcn_jax.kernels.resampling import bicubic_matrix, bilinear_kernel, max_pool, upsample


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert abs(np.asarray(found) - np.asarray(expected)).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "taps", "outputs", "stride", "padding"),
    [
        ((1, 1, 1, 64), 3, 5, 1, None),
        ((3, 13, 7, 67), 3, 9, 1, None),
        ((2, 131, 125, 64), 3, 3, 1, None),  # Several bands to an image.
        ((6, 62, 57, 64), 3, 4, 1, None),  # Several images to a band.
        ((2, 5, 3, 64), 7, 11, 1, None),
        ((2, 9, 14, 3), 7, 4, 2, None),
        ((2, 10, 7, 5), 3, 4, 2, None),
        ((2, 9, 7, 5), 3, 4, 1, None),
        ((2, 9, 6, 5), 1, 4, 2, None),
        ((2, 10, 7, 5), 3, 4, 2, "SAME"),  # More zeros after than before.
        ((2, 9, 7, 64), 3, 4, 1, "VALID"),
        ((2, 15, 20, 3), 7, 4, 7, "VALID"),  # Some pixels are under no window.
        ((2, 9, 8, 3), 4, 4, 3, "SAME"),
        ((1, 5, 4, 3), 1, 4, 1, [(1, 1), (0, 2)]),
    ],
)
def test_tuned_convolution_and_its_gradients_match_xla(rng, shape, taps, outputs, stride, padding):
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((taps, taps, shape[3], outputs), np.float32)
    layout = jax.lax.conv_dimension_numbers(shape, kernel.shape, ("NHWC", "HWIO", "NHWC"))
    settings = (stride, stride), padding or [(taps // 2, taps // 2)] * 2

    def results(function):
        def convolve(x, kernel):
            return function(x, kernel, *settings, dimension_numbers=layout)

        def run(x, kernel, dy):
            y, pull_back = jax.vjp(convolve, x, kernel)
            return y, *pull_back(dy)

        size = jax.eval_shape(convolve, x, kernel).shape
        return jax.jit(run)(x, kernel, np.random.default_rng(1).standard_normal(size, np.float32))

    ours, xlas = results(conv_general_dilated), results(jax.lax.conv_general_dilated)
    for found, expected in zip(ours, xlas, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("size", [2, 3])
def test_pooling_matches_pytorch_even_on_ties(rng, size):
    x = rng.integers(-2, 2, (2, 6, 8, 3)).astype(np.float32)
    dy = rng.standard_normal((2, 3, 4, 3), np.float32)
    theirs = torch.tensor(x, requires_grad=True)
    pooled = F.max_pool2d(theirs.permute(0, 3, 1, 2), size, 2, size - 2).permute(0, 2, 3, 1)
    pooled.backward(torch.tensor(dy))
    y, pull_back = jax.vjp(jax.jit(lambda x: max_pool(x, size)), x)
    assert_close(y, pooled.detach().numpy())
    assert_close(pull_back(dy)[0], theirs.grad.numpy())


@pytest.mark.parametrize("factor", [1, 2, 7, 8])
def test_upsampling_starts_as_bilinear(rng, factor):
    x = rng.standard_normal((1, 4, 5, 2), np.float32)
    expected = F.interpolate(
        torch.tensor(x).permute(0, 3, 1, 2), scale_factor=factor, mode="bilinear"
    )
    inner = np.s_[:, factor:-factor, factor:-factor]
    found = jax.jit(upsample)(x, bilinear_kernel(factor, 2))
    assert_close(found[inner], expected.permute(0, 2, 3, 1).numpy()[inner])


@pytest.mark.parametrize("outputs", [1, 4, 9, 31])
def test_bicubic_resizing_matches_pytorch(rng, outputs):
    x = rng.standard_normal((9, 1), np.float32)
    expected = F.interpolate(torch.tensor(x)[None, None], (outputs, 1), mode="bicubic")
    assert_close(bicubic_matrix(9, outputs) @ x, expected[0, 0].numpy())
