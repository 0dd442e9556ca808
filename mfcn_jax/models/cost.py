"""Counting a network's arithmetic."""

import math
from typing import cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, jaxprs_in_params

from mfcn_jax.models.network import MFCN
from mfcn_jax.models.weights import Skeleton, named_arrays


def forward_flop(network: MFCN, size: tuple[int, int]) -> int:
    """Of one image's forward pass: two for each product in a convolution or matrix product."""
    skeleton, images = Skeleton(network), np.zeros((1, *size, 3), np.uint8)
    traced = jax.make_jaxpr(lambda arrays, x: skeleton.build(arrays)(x))
    return _count(traced(named_arrays(network), images).jaxpr)


def _count(jaxpr: Jaxpr) -> int:
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name in ("conv_general_dilated", "dot_general"):
            kernel, result = (cast(ShapedArray, v.aval) for v in (step.invars[1], step.outvars[0]))
            axes = step.params["dimension_numbers"]
            summed = axes[0][1] if step.primitive.name == "dot_general" else axes.rhs_spec[1:]
            total += 2 * result.size * math.prod(kernel.shape[axis] for axis in summed)
        # Of a choice by platform, the last branch is the plain one.
        for inner in list(jaxprs_in_params(step.params))[-1:]:
            total += step.params.get("length", 1) * _count(inner)
    return total
