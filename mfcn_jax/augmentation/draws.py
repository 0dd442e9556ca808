"""The random choices for one image, all from a single call to the generator."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array


class Draws:
    """Hands out uniform numbers in order. A `jax.random` call for each would be slow to compile."""

    def __init__(self, key: Array, count: int) -> None:
        self._key = key
        self._numbers = jax.random.uniform(key, (count,))
        self._used = 0

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] = ()) -> Array:
        start = self._used
        self._used += math.prod(shape)
        return low + (high - low) * self._numbers[start : self._used].reshape(shape)

    def log_uniform(self, low: float | Array, high: float | Array) -> Array:
        return low * (high / low) ** self.uniform()

    def chance(self, probability: float | Array) -> Array:
        return self.uniform() < probability

    def key(self) -> Array:
        """A key of its own, for a whole field of numbers."""
        self._used += 1
        return jax.random.fold_in(self._key, self._used)

    def sometimes(self, probability: float, change: Callable[[Any], Any], value: Any) -> Any:
        """`change(value)` with this probability, and otherwise `value`."""
        if probability == 0:
            return value
        return jax.lax.cond(self.chance(probability), change, lambda same: same, value)
