import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax import InputError, Recipe
from mfcn_jax.training.recipe_file import flatten


def test_the_built_in_recipes_are_the_papers():
    mfcn, sfcn = Recipe.load("mfcn"), Recipe.load("sfcn")
    assert (mfcn.optimizer, mfcn.learning_rate, mfcn.momentum, mfcn.weight_decay) == (
        "sgd",
        1e-4,
        0.9,
        5e-4,
    )
    assert (mfcn.edge, sfcn.edge, sfcn.class_weights) == (True, False, "median-frequency")


def test_a_file_builds_on_a_base_and_overrides_come_last(tmp_path):
    (tmp_path / "r.toml").write_bytes(
        b'\xef\xbb\xbfbase = "compact"\r\nsteps = 5\r\n[perturb]\r\njpeg = 1\r\n'
    )
    recipe = Recipe.load(tmp_path / "r.toml", ["steps=1e3", "start=a b.safetensors", "edge=False"])
    assert (recipe.encoder, recipe.steps, recipe.perturb.jpeg) == ("compact", 1000, 1.0)
    assert (recipe.start, recipe.edge) == ("a b.safetensors", False)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("batchsize=4", "nearest is 'batch_size'"),
        ("perturb.jpg=1", "nearest is 'perturb.jpeg'"),
        ("momentum=0.5", "no effect with optimizer"),
        ("perturb.jpeg_quality=[60, 70]", "no effect with perturb.jpeg"),
        ("steps=1.5", "whole number"),
        ("steps=0", "from 1"),
        ("learning_rate=nan", "not nan"),
        ("perturb.scale=[2, 1]", "lowest first"),
        ("optimizer=adam", "one of sgd, adamw"),
        ("accumulate=3", "does not divide"),
        ("edge=1", "true or false"),
        ("steps=true", "whole number"),
        ("perturb.scale=[1]", "a pair"),
        ("encoder=vgg", "nearest is 'vgg16'"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_with_the_cause(setting, message):
    with pytest.raises(InputError, match=message):
        Recipe.load("tiny", [setting])


VALUES = st.sampled_from(
    ["0", "1", "2", "0.5", "-1", "inf", "true", "[1, 2]", "[]", "{a=1}", "2020-01-01"]
)


@given(st.sampled_from(sorted(flatten(Recipe()))), VALUES | st.text(max_size=6))
def test_any_setting_is_refused_or_survives_the_file(tmp_path_factory, key, value):
    try:
        recipe = Recipe.load("compact", [f"{key}={value}"])
    except InputError as error:
        assert key in str(error)
        return
    path = tmp_path_factory.getbasetemp() / "recipe.toml"
    path.write_text(recipe.to_toml(), "utf-8")
    assert Recipe.load(path).to_toml() == recipe.to_toml()
