"""Reading from a compiled program what its devices send to each other."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SUMS = ("all-reduce", "reduce-scatter")
GATHER = "all-gather"
_OTHERS = ("all-to-all", "ragged-all-to-all", "collective-permute", "collective-broadcast")
# An asynchronous collective is a pair of instructions, and only `-done` has the plain result.
_INSTRUCTION = re.compile(rf" = (.*?) ({'|'.join((*SUMS, GATHER, *_OTHERS))})(?:-done)?\(")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_SOURCE = re.compile(r'op_name="([^"]*)"')

Shape = tuple[int, ...]


class Collective(NamedTuple):
    """One operation between devices. XLA merges many, so one may carry several arrays.

    Attributes:
        kind: XLA's name for it, such as "all-reduce".
        shapes: of the arrays that one device holds afterwards.
        bytes: of those arrays together.
        source: the JAX operation that XLA traces it back to, if any.
    """

    kind: str
    shapes: tuple[Shape, ...]
    bytes: int
    source: str


def collectives(text: str) -> list[Collective]:
    """The collectives in `compiled.as_text()`. One inside a loop is listed once."""
    found = []
    for line in text.splitlines():
        if instruction := _INSTRUCTION.search(line):
            arrays = [
                (int(bits or 8), tuple(int(side) for side in sides.split(",") if side))
                for bits, sides in _ARRAY.findall(instruction[1])
            ]
            size = sum(bits * math.prod(shape) for bits, shape in arrays) // 8
            shapes, source = tuple(shape for _, shape in arrays), _SOURCE.search(line)
            found.append(Collective(instruction[2], shapes, size, source[1] if source else ""))
    return found


def moved_data(
    found: Iterable[Collective], parameter_shapes: Iterable[Sequence[int]] = ()
) -> list[Collective]:
    """The collectives that move images or features, which data-parallel programs never need.

    Sums are left out. So are gathers of `parameter_shapes`: give those only for a program whose
    parameters are divided among the devices.
    """

    def sides(shape: Sequence[int]) -> Shape:  # XLA may transpose an array, or drop axes of 1.
        return tuple(sorted(side for side in shape if side != 1))

    parameters = set(map(sides, parameter_shapes))
    return [
        each
        for each in found
        if each.kind not in SUMS
        and not (each.kind == GATHER and parameters.issuperset(map(sides, each.shapes)))
    ]
