import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfcn_jax.runtime.batching import for_each_image


@pytest.mark.parametrize(("platform", "at_once"), [("cpu", ""), ("tpu", ""), ("cuda", "3x")])
def test_each_of_eight_devices_transforms_only_its_own_images(platform, at_once):
    mesh = jax.sharding.AbstractMesh((8,), ("batch",))
    split = jax.NamedSharding(mesh, jax.P("batch"))
    images = jax.ShapeDtypeStruct((24, 16, 16), np.float32, sharding=split)
    with jax.sharding.use_abstract_mesh(mesh):
        traced = jax.jit(lambda batch: for_each_image(jnp.fft.rfft2, batch)).trace(images)
        program = traced.lower(lowering_platforms=(platform,)).as_text()
    (transform,) = [line for line in program.splitlines() if "hlo.fft" in line]
    assert f"(tensor<{at_once}16x16xf32>)" in transform
    assert "manual_computation" in program
