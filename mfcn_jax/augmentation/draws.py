"""The random choices for one image, all from a single call to the generator."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

T = TypeVar("T")

_POOL = 1024


class Draws:
    """Hands out uniform numbers in order. A `jax.random` call for each would be slow to compile."""

    def __init__(self, key: PRNGKeyArray) -> None:
        self._key = key
        self._numbers = jax.random.uniform(key, (_POOL,), "float32")
        self._used = 0

    def uniform(
        self, low: float = 0, high: float = 1, shape: tuple[int, ...] = ()
    ) -> Float[Array, "..."]:
        start = self._used
        self._used += math.prod(shape)
        if self._used > _POOL:
            raise OverflowError(f"one key gives {_POOL} numbers; draw a field from `key()`")
        return low + (high - low) * self._numbers[start : self._used].reshape(shape)

    def log_uniform(self, low: float | Array, high: float | Array) -> Float[Array, ""]:
        return low * (high / low) ** self.uniform()

    def chance(self, probability: ArrayLike) -> Bool[Array, ""]:
        return self.uniform() < probability

    def key(self) -> PRNGKeyArray:
        """A key of its own, for a whole field of numbers."""
        self._used += 1
        return jax.random.fold_in(self._key, self._used)

    def sometimes(self, probability: float, change: Callable[[T], T], value: T) -> T:
        """`change(value)` with this probability, and otherwise `value`."""
        if probability == 0:
            return value
        return jax.lax.cond(self.chance(probability), change, lambda same: same, value)
