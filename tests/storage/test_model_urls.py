import pytest

from mfcn_jax import InputError
from mfcn_jax.models.file import Model


def test_a_model_is_saved_to_and_loaded_from_a_url(bucket, model_file):
    model = Model.load(model_file)
    model.save(f"{bucket}/run/model.safetensors")
    again = Model.load(f"{bucket}/run")
    assert again.path == f"{bucket}/run/model.safetensors"
    assert again.to_bytes() == model.to_bytes()
    with pytest.raises(InputError, match="does not exist"):
        Model.load(f"{bucket}/other")
