"""Finding the bars and plain borders around a photo.

A border is a strip of one colour along a side, which ends in a straight, sharp edge. A white sky or
a studio backdrop is as plain, but ends along the outline of a roof or an object, and is kept.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

Box = tuple[slice, slice]  # Rows and columns.

_SAMPLES = 256  # How many pixels of each line are looked at.
_PLAIN = 3  # By how many levels a pixel of a border may differ from its colour.
_RINGING = 16  # JPEG disturbs a border within one block of its edge.
_SMALLEST = 16  # The shortest side of a photo inside a border.
_LAYERS = 3  # Such as a line around a mat around a photo.


class _Strip(NamedTuple):
    """The plain lines along one side."""

    colour: Int[np.ndarray, "3"]
    depth: int


def find_box(pixels: UInt8[np.ndarray, "h w 3"], box: Box) -> Box:
    """The part of `box` that lies inside any bars and borders."""
    for _ in range(_LAYERS):
        top, bottom, left, right = _widths(pixels[box])
        rows = slice(box[0].start + top, box[0].stop - bottom)
        columns = slice(box[1].start + left, box[1].stop - right)
        if (rows, columns) == box or min(pixels[rows, columns].shape[:2]) < _SMALLEST:
            break
        box = rows, columns
    return box


def _widths(pixels: UInt8[np.ndarray, "h w 3"]) -> list[int]:
    """The width of the border at the top, bottom, left and right."""
    if min(pixels.shape[:2]) <= _SMALLEST:
        return [0] * 4
    across = pixels.swapaxes(0, 1)
    sides = pixels, pixels[::-1], across, across[::-1]  # Each with its outermost line first.
    strips = [_strip(lines) for lines in sides]
    depths = [strip.depth if strip else 0 for strip in strips]
    widths = [0] * 4
    for side, (lines, strip) in enumerate(zip(sides, strips, strict=True)):
        start, end = depths[2:] if side < 2 else depths[:2]
        if strip and start + end < lines.shape[1]:
            widths[side] = _edge(lines[:, start : lines.shape[1] - end], strip)
    # Where a night scene meets a black bar there is no edge to see, but its twin shows the width.
    for side, strip in enumerate(strips):
        twin, width = strips[side ^ 1], widths[side ^ 1]
        if strip and twin and not widths[side] and width > 2:
            alike = abs(strip.colour - twin.colour).max() <= _PLAIN
            if alike and strip.depth >= max(twin.depth - _RINGING, twin.depth // 2, 1):
                widths[side] = width
    return widths


def _distance(
    lines: UInt8[np.ndarray, "n w 3"], colour: Int[np.ndarray, "3"]
) -> Int[np.ndarray, "n samples"]:
    """How far a sample of each line's pixels is from `colour`, in the channel where it is most."""
    step = max(1, lines.shape[1] // _SAMPLES) | 1  # Odd, so that it does not follow JPEG's blocks.
    red, green, blue = np.moveaxis(abs(lines[:, ::step] - colour), 2, 0)
    return np.maximum(np.maximum(red, green), blue)


def _strip(lines: UInt8[np.ndarray, "n w 3"]) -> _Strip | None:
    """The colour of the outermost line and how many lines have it, or None if it is not plain."""
    colour = np.sort(lines[0], 0)[lines.shape[1] // 2].astype(np.int16)
    if np.mean(_distance(lines[:1], colour) <= 6 * _PLAIN) < 0.8:
        return None
    for start in range(0, len(lines), 64):
        plain = (_distance(lines[start : start + 64], colour) <= _PLAIN).mean(1) >= 0.95
        if not plain.all():
            return _Strip(colour, start + int(plain.argmin()))
    return _Strip(colour, len(lines))


def _edge(lines: UInt8[np.ndarray, "n w 3"], strip: _Strip) -> int:
    """The number of lines before the straight edge at which `strip` ends, or 0 if it has none."""
    first = max(strip.depth - 1, 0)
    distance = _distance(lines[first : strip.depth + _RINGING + 2], strip.colour)
    if len(distance) < 2:
        return 0
    # A border that was saved without loss is exact, and so is its edge.
    exact = strip.depth and not distance[0].any()
    sharp = distance[1].mean() >= 0.7 * distance[1:4].mean()
    if exact and sharp and np.mean(distance[1] > _PLAIN) >= 0.5:
        return strip.depth
    # Otherwise the edge is a rise over one or two lines that dwarfs the ripples before it.
    level = np.quantile(distance, 0.6, axis=1)
    for line in range(1, len(level) - 1):
        ripple, after = level[:line].max(), level[line + 1]
        high = after >= max(4 * ripple, 12 if strip.depth else 40)
        begins = level[line] > ripple + _PLAIN and level[line] >= 0.25 * after
        if high and begins and after >= 0.7 * level[line + 1 : line + 5].max():
            return first + line + 2  # The next two lines are tinged by the border.
    return 0
