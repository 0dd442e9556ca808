"""Counting a network's arithmetic."""

import math
from typing import Any

import jax
import jax.extend.core
import numpy as np
from flax import nnx

from mfcn_jax.models.network import MFCN


def convolution_flop(network: MFCN, size: tuple[int, int]) -> int:
    """Of one image's forward pass, counted as plain convolutions: two for each product."""

    def count(jaxpr: Any) -> int:
        total = 0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "conv_general_dilated":
                total += (
                    2 * equation.outvars[0].aval.size * math.prod(equation.invars[1].aval.shape[:3])
                )
            # Of a choice by platform, the last branch is the plain one.
            total += sum(map(count, list(jax.extend.core.jaxprs_in_params(equation.params))[-1:]))
        return total

    graph, state = nnx.split(network)
    traced = jax.make_jaxpr(lambda s, x: nnx.merge(graph, s)(x))(
        state, np.zeros((1, *size, 3), np.uint8)
    )
    return count(traced.jaxpr)
