"""A user's own encoder: what it may do, and what it is told when it is broken."""

import json
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mfcn_jax import MFCN, InputError
from mfcn_jax.models import encoders, tuning
from mfcn_jax.models.compact import Compact
from mfcn_jax.models.file import Model, stored_encoder
from mfcn_jax.models.layers import ConvNorm
from mfcn_jax.models.pretrained import load_pretrained
from mfcn_jax.models.weights import Skeleton, named_arrays, set_arrays


class Counter(nnx.Variable):
    pass


class Mine(nnx.Module):
    """Maps at strides 14 and 7, with state of every kind."""

    channels, stride = (4, 4), 7

    def __init__(self, rngs):
        self.patches = nnx.Conv(3, 4, (7, 7), 7, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.down = nnx.Conv(4, 4, (3, 3), 2, rngs=rngs)
        self.same_down = self.down
        self.shift = rngs.noise.normal((4,))
        self.pixels = np.zeros((), np.int32)
        self.calls = Counter({"count": 0, "floor": np.float32([-np.inf])})

    def __call__(self, x):
        self.calls["count"] += 1
        self.pixels += x.size
        fine = self.dropout(self.norm(self.patches(x))) + self.shift
        return [self.same_down(jnp.maximum(fine, self.calls["floor"])), fine]


class Plain(nnx.Module):
    channels, stride = (3,), 2

    def __init__(self, rngs, returns=lambda x: [x[:, ::2, ::2]], **stated):
        self.gain, self.returns = nnx.Param(np.float32(1)), returns
        for name, value in stated.items():
            setattr(self, name, value)

    def __call__(self, x):
        return self.returns(x * self.gain)


@pytest.fixture(scope="module")
def mine():
    return MFCN(Mine, seed=5)


@pytest.fixture
def images(rng):
    return rng.integers(256, size=(2, 30, 45, 3), dtype=np.uint8)


@partial(jax.jit, static_argnums=(0, 3))
def apply(skeleton, arrays, images, dtype="float32"):
    network = skeleton.build(arrays)
    return network(images, dtype), named_arrays(network)


def test_state_of_any_kind_is_carried_as_plain_arrays(mine, images):
    skeleton, start = Skeleton(tuning.for_training(mine)), named_arrays(mine)
    first, arrays = apply(skeleton, start, images)
    arrays = jax.tree.map(np.asarray, arrays)
    second, arrays = apply(skeleton, arrays, images)
    assert first.shape == (2, 2, 30, 45)
    assert (mine.stride, mine.multiple) == (7, 14)
    assert arrays["encoder.calls.count"] == 2
    assert arrays["encoder.norm.mean"].any()
    assert not np.allclose(first, second), "each step must drop other units"
    np.testing.assert_array_equal(apply(skeleton, start, images)[0], first)
    assert skeleton == Skeleton(tuning.for_training(mine)) != Skeleton(mine)


def test_a_file_of_a_users_encoder_opens_only_when_that_is_named(mine, images, tmp_path):
    Model(mine).save(file := tmp_path / "model")
    assert stored_encoder(file).endswith(":Mine")
    with pytest.raises(InputError, match=r"--encoder package\.module:Class"):
        Model.load(file)
    for other in Plain, "tiny":
        with pytest.raises(InputError, match=r"was made with the encoder .*Mine, not"):
            Model.load(file, other)
    loaded = Model.load(file, Mine).network
    np.testing.assert_equal(*(jax.tree.map(np.asarray, named_arrays(n)) for n in (loaded, mine)))
    ready = [tuning.for_inference(network, "float32", True) for network in (mine, loaded)]
    logits, arrays = apply(Skeleton(ready[0]), named_arrays(ready[0]), images)
    np.testing.assert_array_equal(apply(Skeleton(ready[1]), arrays, images)[0], logits)


def test_a_class_that_has_changed_since_is_named(tmp_path):
    wider = partial(Plain, extra=nnx.Param(np.ones(2, np.float32)))
    Model(MFCN(wider)).save(tmp_path / "model")
    with pytest.raises(InputError, match=r"does not fit .*Plain.* extra array encoder\.extra"):
        Model.load(tmp_path / "model", Plain)


@pytest.fixture
def module_here(tmp_path, monkeypatch):
    source = "from mfcn_jax.models.vgg import VGG\nclass Plain(VGG): pass\nnumber = 3\n"
    (tmp_path / "my_encoders.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    yield "my_encoders"
    sys.modules.pop("my_encoders", None)


def test_a_file_never_chooses_code_to_import(model_file, tmp_path, module_here):
    with safe_open(model_file, "numpy") as file:
        header = json.loads(file.metadata()["mfcn"]) | {"encoder": f"{module_here}:Plain"}
    save_file(load_file(model_file), tmp_path / "model", {"mfcn": json.dumps(header)})
    for given in None, Plain:
        with pytest.raises(InputError):
            Model.load(tmp_path / "model", given)
    assert module_here not in sys.modules


def test_a_name_finds_its_class_in_the_working_folder(module_here):
    before = list(sys.path)
    assert encoders.name_of(encoders.resolve("my_encoders:Plain")) == "my_encoders:Plain"
    assert sys.path == before
    assert encoders.same_encoder("__main__:Plain", "my_encoders:Plain")
    assert not encoders.same_encoder("my_encoders:tiny", "tiny")
    assert encoders.name_of(Compact) == "compact"
    for name, cause in [
        ("my_encoders:Other", "no attribute 'Other'"),
        ("no_such_module:Plain", "No module named"),
        ("my_encoders:number", "not a class"),
        ("my_encoders.py/:Plain", "not of the form"),
        ("compct", "nearest is 'compact'"),
    ]:
        with pytest.raises(InputError, match=cause):
            MFCN(name)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (partial(Plain, channels=3), "must state `channels`"),
        (partial(Plain, stride=2.0), "must state `stride`"),
        (partial(Plain, multiple=5), "no multiple of 2"),
        (partial(Plain, stride=4), r"returns maps of \[\(2, 112, 114, 3\)\].* promise"),
        (partial(Plain, channels=(5,)), "promise"),
        (partial(Plain, channels=(3, 3), returns=lambda x: [x[:, ::2, ::2]] * 2), "coarse to fine"),
        (partial(Plain, returns=lambda x: x), "list of arrays, not one array"),
        (partial(Plain, returns=lambda x: [x.reshape(2, 224, 224, 3)]), "any height and width"),
        (partial(Plain, trainable=nnx.LoRAParam), "selects no parameter"),
        (partial(Plain, trainable=3), "no NNX filter"),
        (nnx.Linear, "cannot be built.*in_features"),
        (lambda rngs: object(), "not an nnx.Module"),
        (Plain(None), "not an instance"),
        (None, "a name or a Flax NNX class"),
    ],
)
def test_a_broken_encoder_is_told_why(broken, message):
    with pytest.raises(InputError, match=message):
        MFCN(broken)


def test_what_an_encoder_lacks_is_refused():
    with pytest.raises(InputError, match="has no LoRA"):
        MFCN("compact", lora=4)
    with pytest.raises(InputError, match="no published weights"):
        load_pretrained(MFCN(Plain))
    with pytest.raises(KeyError, match=r"encoder\.gian"):
        set_arrays(MFCN(Plain), {"encoder.gian": np.float32(2)})


@pytest.mark.parametrize(
    ("trainable", "chosen"),
    [(True, {"gain", "extra"}), (False, set()), (lambda path, _: path == ("extra",), {"extra"})],
)
def test_an_encoder_says_which_parameters_train(trainable, chosen):
    extras = {"extra": nnx.Param(np.ones(2)), "count": Counter(np.ones(2))}
    network = MFCN(partial(Plain, trainable=trainable, **extras))
    branches = {name for name in named_arrays(network) if name.startswith("branches")}
    expected = branches | {f"encoder.{name}" for name in chosen}
    assert named_arrays(network, network.trainable).keys() == expected


def test_the_compute_dtype_reaches_stock_layers(mine, images):
    program = apply.trace(Skeleton(mine), named_arrays(mine), images, "bfloat16")
    steps = program.jaxpr.eqns
    convolutions = [step for step in steps if step.primitive.name == "conv_general_dilated"]
    assert [step.outvars[0].aval.dtype for step in convolutions] == [jnp.bfloat16] * 2
    assert {leaf.dtype.name for leaf in jax.tree.leaves(program.out_info)} == {
        "float32",
        "int32",
        "uint32",
    }
    updated = program.lower().compile()(named_arrays(mine), images)[1]
    assert updated["encoder.norm.mean"].any()
    assert updated["encoder.pixels"] == 2 * 42 * 56 * 3
    assert mine.encoder.patches.dtype is None


def test_a_built_in_block_can_be_part_of_a_users():
    """It then gets JAX keys like any module."""
    kernel = ConvNorm(16, 16, 3, rngs=nnx.Rngs(0)).conv.kernel[...]
    assert np.std(kernel) == pytest.approx((2 / (9 * 16)) ** 0.5, rel=0.1)
