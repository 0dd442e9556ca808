"""Tuning from outside must not change what any arrangement of stock layers computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mfcn_jax import MFCN
from mfcn_jax.kernels import attention
from mfcn_jax.models import tuning
from mfcn_jax.models.initialization import build_with_numpy, normal
from mfcn_jax.models.layers import ConvNorm, MaxPool
from mfcn_jax.models.precision import computing_in
from mfcn_jax.models.weights import Skeleton, named_arrays, set_arrays

WIDE = 64  # The fewest channels for Winograd's algorithm.


class Negated(nnx.BatchNorm):
    def __call__(self, x):
        return -super().__call__(x)


def conv(size=(3, 3), **options):
    return lambda rngs: nnx.Conv(WIDE, 4, size, kernel_init=normal(1), **options, rngs=rngs)


def norm(kind=nnx.BatchNorm, **options):
    return lambda rngs: kind(WIDE, **options, rngs=rngs)


FASTER = {
    "wide": conv(),
    "strided": conv(strides=2),
    "reflected": conv(padding="REFLECT"),
    "norm": norm(epsilon=0.3, momentum=0.7),
    "block": lambda rngs: ConvNorm(WIDE, 4, 3, 2, scale=0.5, rngs=rngs),
    "pool": lambda rngs: MaxPool(3),
}
LEFT_ALONE = {
    "dilated": conv(kernel_dilation=2),
    "grouped": conv(feature_group_count=2),
    "oblong": conv((1, 3)),
    "uneven strides": conv(strides=(1, 2)),
    "one axis": conv(3),
    "precise": conv(precision="highest"),
    "frozen norm": norm(use_running_average=True),
    "norm without scale": norm(use_scale=False),
    "norm of rows": lambda rngs: nnx.BatchNorm(6, axis=1, rngs=rngs),
    "subclass": norm(Negated),
}


def step(layer):
    """Output, gradients and new state, as a function of the arrays and the input."""
    skeleton = Skeleton(layer)

    def loss(arrays, x):
        built = skeleton.build(arrays)
        y = built(x)
        return jnp.sin(y + 1).sum(), (y, named_arrays(built, nnx.BatchStat))

    return jax.grad(loss, (0, 1), has_aux=True)


def has_a_kernel(layer, x):
    return "custom_vjp" in str(jax.make_jaxpr(lambda x: nnx.clone(layer)(x))(x))


@pytest.mark.parametrize("name", FASTER)
def test_a_tuned_layer_computes_what_the_stock_one_does(name, rng):
    stock = build_with_numpy(FASTER[name], rng)
    tuned, x = tuning.for_training(stock), rng.standard_normal((2, 6, 8, WIDE), np.float32) + 1
    assert has_a_kernel(tuned, x)
    assert not has_a_kernel(stock, x)
    both = jax.jit(lambda *inputs: [step(layer)(*inputs) for layer in (tuned, stock)])
    for found, expected in zip(*map(jax.tree.leaves, both(named_arrays(stock), x)), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4 * max(1, abs(expected).max()))


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_a_layer_that_no_kernel_covers_runs_as_written(name, rng):
    stock, x = build_with_numpy(LEFT_ALONE[name], rng), np.zeros((2, 6, 8, WIDE), np.float32)
    programs = [
        jax.jit(step(layer)).lower(named_arrays(stock), x).as_text()
        for layer in (stock, tuning.for_training(stock))
    ]
    assert programs[0] == programs[1]


def test_tuning_leaves_the_network_as_it_was():
    network = MFCN("tiny")
    before, arrays = Skeleton(network), jax.tree.map(np.copy, named_arrays(network))
    assert named_arrays(tuning.for_training(network)).keys() == arrays.keys()
    tuning.for_inference(network, "float32", on_cpu=True)
    assert Skeleton(network) == before
    np.testing.assert_equal(named_arrays(network), arrays)


@pytest.mark.parametrize("changed", [False, True])
def test_a_block_gives_the_same_folded_wherever_it_lies(rng, changed):
    class Holder(nnx.Module):
        def __init__(self, rngs):
            self.blocks = nnx.data((ConvNorm(WIDE, 4, 3, rngs=rngs),))
            if changed:
                self.blocks[0].conv = conv(kernel_dilation=2)(rngs)

        def __call__(self, x):
            return self.blocks[0](x)

    stock, x = build_with_numpy(Holder, rng), rng.standard_normal((1, 5, 6, WIDE), np.float32)
    statistics = named_arrays(stock, nnx.BatchStat)
    set_arrays(stock, {name: rng.random(4, np.float32) / 100 for name in statistics})
    stock.eval()
    ready = tuning.for_inference(stock, "float32", on_cpu=True)
    assert bool(named_arrays(ready, nnx.BatchStat)) == changed
    np.testing.assert_allclose(*jax.jit(lambda x: (ready(x), stock(x)))(x), atol=2e-3)


def test_inference_calls_a_layers_own_eval():
    class Noisy(nnx.Module):
        def __init__(self):
            self.noisy = True

        def eval(self):
            self.noisy = False

    assert not tuning.for_inference(nnx.Sequential(Noisy()), "float32", True).layers[0].noisy


def test_rematerialisation_keeps_the_products(rng):
    def build(rngs):
        linear = nnx.Linear(4, 4, kernel_init=normal(1), rngs=rngs)
        return nnx.Sequential(conv((1, 3))(rngs), jnp.tanh, linear, jnp.tanh)

    layers = tuning.for_training(build_with_numpy(build, rng))
    forward = jax.checkpoint(lambda x: layers(x).sum(), policy=tuning.REMAT_POLICY)
    program = jax.jit(jax.value_and_grad(forward)).lower(np.zeros((1, 3, 3, WIDE), "f4")).as_text()
    assert (program.count("hlo.convolution"), program.count("hlo.dot_general")) == (2, 2)


def test_in_bfloat16_every_convolution_is_narrow_and_the_copy_search_is_not():
    network, images = MFCN("compact", seed=None), np.zeros((1, 64, 64, 3), np.uint8)
    for tuned in tuning.for_training(network), tuning.for_inference(network, "bfloat16", False):
        traced = nnx.jit(lambda n, x: n(x, "bfloat16")).trace(tuned, images)
        lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
        convolutions = [line for line in lines if "hlo.convolution" in line]
        assert convolutions
        assert all(line.endswith("bf16>") for line in convolutions)
        assert not any("1x64x64x3xbf16>) -> tensor<1x64x64x3xf32" in line for line in lines)


def test_in_bfloat16_a_norm_keeps_its_statistics_in_float32():
    layer = nnx.BatchNorm(1, use_running_average=True, rngs=nnx.Rngs(0))
    layer.mean.set_value(jnp.float32([100.2]))  # Between two bfloat16 numbers.
    with computing_in("bfloat16", layer) as view:
        y = view(jnp.bfloat16([[101]]))
    assert y.dtype == jnp.bfloat16
    assert float(y[0, 0]) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("options", "call", "fused"),
    [
        ({}, {}, True),
        ({"dropout_rate": 0.5, "deterministic": True}, {}, True),
        ({"dropout_rate": 0.5, "deterministic": False}, {}, False),
        ({}, {"mask": np.ones((1, 2, 3, 3), bool)}, False),
        ({}, {"is_causal": True}, False),
    ],
)
def test_only_plain_attention_is_fused_and_only_for_gpus(monkeypatch, options, call, fused):
    """A function that shows in the program stands in for cuDNN's."""
    monkeypatch.setattr(attention, "_cudnn", lambda query, key, value: jnp.cos(value))
    graph, state = nnx.split(
        nnx.eval_shape(
            lambda: tuning.for_training(
                nnx.MultiHeadAttention(2, 16, decode=False, **options, rngs=nnx.Rngs(0))
            )
        )
    )
    forward = jax.jit(lambda state, x: nnx.merge(graph, state, copy=True)(x, **call))
    traced = forward.trace(state, np.zeros((1, 3, 16), np.float32))
    assert ("cosine" in traced.lower(lowering_platforms=("cuda",)).as_text()) == fused
    assert "cosine" not in traced.lower(lowering_platforms=("cpu",)).as_text()


@pytest.mark.parametrize(("tokens", "keys"), [(5, 5), (4, 3), (4, 6)])
def test_padding_tokens_for_cudnn_changes_no_result(monkeypatch, rng, tokens, keys):
    plain = jax.nn.dot_product_attention

    def like_cudnn(query, key, value, implementation, **lengths):
        assert query.shape[1] % 2 == key.shape[1] % 2 == 0
        return plain(query, key, value, **lengths)

    monkeypatch.setattr(jax.nn, "dot_product_attention", like_cudnn)
    inputs = [rng.standard_normal((2, n, 2, 8), np.float32) for n in (tokens, keys, keys)]
    found, expected = jax.jit(lambda *x: (attention._cudnn(*x), plain(*x)))(*inputs)
    np.testing.assert_allclose(found, expected, atol=1e-5)
