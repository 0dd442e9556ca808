"""What is to be timed: the cases of a sweep, and the parts of each."""

import dataclasses
from pathlib import Path
from typing import Any

from mfcn_jax.training.recipe import Recipe

PARTS = ("loader", "train", "inference", "pipeline", "locate")

Result = dict[str, Any]  # An object of the JSON result.


@dataclasses.dataclass(frozen=True)
class Case:
    """One point of a sweep.

    Attributes:
        recipe: with this case's batch size and precision.
        size: (height, width) of the images, except those of `data`.
        data: the user's dataset, in place of files made from the demo's photos.
        model: the user's model, in place of the recipe's network with random weights.
        encoder: `package.module:Class`, if `model` was made with a user's encoder.
        seconds: the shortest window.
        repeats: the parts into which a window is cut, for the quartiles.
        profile: a folder for traces.
    """

    recipe: Recipe
    size: tuple[int, int]
    data: str | None = None
    model: str | None = None
    encoder: str | None = None
    seconds: float = 5
    repeats: int = 7
    profile: Path | None = None

    @property
    def name(self) -> str:
        height, width = self.size
        return f"{height}x{width}-batch{self.recipe.batch_size}-{self.recipe.precision}"
