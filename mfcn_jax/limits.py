"""The types of settings, with the limits that msgspec holds them to."""

from typing import Annotated

from msgspec import Meta


def between(low: float, high: float) -> Meta:
    return Meta(ge=low, le=high, description=f"from {low} to {high}")


Count = Annotated[int, between(1, 2**31 - 1)]
Whole = Annotated[int, between(0, 2**31 - 1)]
Chance = Annotated[float, between(0, 1)]
