"""Batch normalisation (Ioffe and Szegedy, 2015) with a hand-derived gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

EPSILON = 1e-5


def _channel_mean(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).mean(0)


@jax.custom_vjp
def batch_norm(x: Array, scale: Array, offset: Array) -> tuple[Array, Array, Array]:
    """Normalise (N, H, W, C) over all but C: the result, and the float32 mean and variance.

    Under `jit` the means span every device. No gradient flows from the two statistics.
    """
    wide = x.astype(jnp.float32)
    mean = _channel_mean(wide)
    variance = jnp.maximum(_channel_mean(wide * wide) - mean * mean, 0)
    gain = scale * jax.lax.rsqrt(variance + EPSILON)
    return (wide * gain + (offset - mean * gain)).astype(x.dtype), mean, variance


def _forward(x: Array, scale: Array, offset: Array) -> tuple[Any, tuple[Array, ...]]:
    y, mean, variance = batch_norm(x, scale, offset)
    return (y, mean, variance), (x, scale, mean, jax.lax.rsqrt(variance + EPSILON))


def _backward(saved: tuple[Array, ...], cotangents: tuple[Array, ...]) -> tuple[Array, ...]:
    x, scale, mean, inverse = saved
    dy = cotangents[0].astype(jnp.float32)
    centred = x.astype(jnp.float32) - mean
    along, across = _channel_mean(dy), _channel_mean(dy * centred) * inverse
    dx = (dy - along - centred * (across * inverse)) * (scale * inverse)
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), across * count, along * count


batch_norm.defvjp(_forward, _backward)
