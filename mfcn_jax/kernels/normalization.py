"""Batch normalisation (Ioffe and Szegedy, 2015) with a hand-derived gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def _channel_mean(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).mean(0)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def batch_norm(
    x: Float[Array, "*batch c"], scale: Float[Array, " c"], bias: Float[Array, " c"], epsilon: float
) -> tuple[Float[Array, "*batch c"], Float[Array, " c"], Float[Array, " c"]]:
    """Normalise over all axes but the last: the result, and the float32 mean and variance.

    Under `jit` the means span every device. No gradient flows from the two statistics.
    """
    wide = x.astype(jnp.float32)
    mean = _channel_mean(wide)
    variance = jnp.maximum(_channel_mean(wide * wide) - mean * mean, 0)
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    return (wide * gain + (bias - mean * gain)).astype(x.dtype), mean, variance


def _forward(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[tuple, tuple]:
    y, mean, variance = batch_norm(x, scale, bias, epsilon)
    return (y, mean, variance), (x, scale, mean, jax.lax.rsqrt(variance + epsilon))


def _backward(
    _: float, saved: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Array, ...]:
    x, scale, mean, inverse = saved
    dy = cotangents[0].astype(jnp.float32)
    centred = x.astype(jnp.float32) - mean
    along, across = _channel_mean(dy), _channel_mean(dy * centred) * inverse
    dx = (dy - along - centred * (across * inverse)) * (scale * inverse)
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), across * count, along * count


batch_norm.defvjp(_forward, _backward)
