import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mfcn_jax.kernels.convolution import convolve, convolve_with_xla
from mfcn_jax.kernels.resampling import bilinear_kernel, max_pool, upsample


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert abs(np.asarray(found) - np.asarray(expected)).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "taps", "outputs", "stride"),
    [
        ((1, 1, 1, 64), 3, 5, 1),
        ((3, 13, 7, 67), 3, 9, 1),
        ((2, 131, 125, 64), 3, 3, 1),  # Several bands to an image.
        ((6, 62, 57, 64), 3, 4, 1),  # Several images to a band.
        ((2, 5, 3, 64), 7, 11, 1),
        ((2, 9, 14, 3), 7, 4, 2),
        ((2, 10, 7, 5), 3, 4, 2),
        ((2, 9, 7, 5), 3, 4, 1),
        ((2, 9, 6, 5), 1, 4, 2),
    ],
)
def test_tuned_convolution_and_its_gradients_match_xla(rng, shape, taps, outputs, stride):
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((taps, taps, shape[3], outputs), np.float32)
    dy = rng.standard_normal(
        (shape[0], -(-shape[1] // stride), -(-shape[2] // stride), outputs), np.float32
    )

    def results(function):
        def run(x, kernel, dy):
            y, pull_back = jax.vjp(lambda *pair: function(*pair, stride), x, kernel)
            return y, *pull_back(dy)

        return jax.jit(run)(x, kernel, dy)

    for found, expected in zip(results(convolve), results(convolve_with_xla), strict=True):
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


@pytest.mark.parametrize("factor", [2, 8])
def test_upsampling_starts_as_bilinear(rng, factor):
    x = rng.standard_normal((1, 4, 5, 2), np.float32)
    expected = F.interpolate(
        torch.tensor(x).permute(0, 3, 1, 2), scale_factor=factor, mode="bilinear"
    )
    inner = np.s_[:, factor:-factor, factor:-factor]
    found = jax.jit(upsample)(x, bilinear_kernel(factor, 2))
    assert_close(found[inner], expected.permute(0, 2, 3, 1).numpy()[inner])
