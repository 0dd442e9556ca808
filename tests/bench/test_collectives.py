import os
import subprocess
import sys

from mfcn_jax.bench.collectives import Collective, collectives, moved_data

# Shortened from a program that XLA compiled for eight H100s.
GPU_PROGRAM = """
%all-gather-start = ((f32[32,512]{1,0}, u8[8,256]{1,0}), (f32[256,512]{1,0}, u8[64,256]{1,0})) \
all-gather-start(%param.1, %param), dimensions={0}
%all-gather-done = (f32[256,512]{1,0}, /*index=1*/u8[64,256]{1,0}) \
all-gather-done(%all-gather-start), metadata={op_name="(w:x)" scheduling_name="all-gather-done"}
%get-tuple-element = f32[256,512]{1,0} get-tuple-element(%all-gather-done), index=0
%all-reduce.2 = (bf16[3,5]{1,0}, pred[]) all-reduce(%a, %b), to_apply=%add
%collective-permute-done = f32[1,256]{1,0} collective-permute-done(%collective-permute-start)
"""
ON_EIGHT_DEVICES = """
import jax, numpy as np
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
x = jax.ShapeDtypeStruct((16, 5), "float32", sharding=jax.NamedSharding(mesh, jax.P("batch")))
whole = jax.jit(lambda x: (x.sum(0), x + 1), out_shardings=jax.NamedSharding(mesh, jax.P()))
print(whole.lower(x).compile().as_text())
"""


def test_each_collective_is_read_once_with_its_result():
    assert collectives(GPU_PROGRAM) == [
        Collective("all-gather", ((256, 512), (64, 256)), 4 * 256 * 512 + 64 * 256, "(w:x)"),
        Collective("all-reduce", ((3, 5), ()), 31, ""),
        Collective("collective-permute", ((1, 256),), 1024, ""),
    ]


def test_data_cannot_hide_in_a_gather_of_parameters():
    gather, _, permute = found = collectives(GPU_PROGRAM)
    assert moved_data(found) == moved_data(found, [(256, 512)]) == [gather, permute]
    assert moved_data(found, [(1, 512, 256), (64, 256), (1, 256)]) == [permute]


def test_the_installed_xla_writes_collectives_as_we_read_them():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    command = [sys.executable, "-c", ON_EIGHT_DEVICES]
    text = subprocess.check_output(command, env=environment, text=True)
    found = sorted(each[:3] for each in collectives(text))
    assert found == [("all-gather", ((16, 5),), 320), ("all-reduce", ((5,),), 20)]
