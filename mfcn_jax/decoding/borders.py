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


class _Side(NamedTuple):
    """What lies along one side of a picture.

    Attributes:
        colour: of the outermost line, if that is plain.
        depth: how many lines have that colour.
        width: how many lines lie before a straight edge, or 0 if there is none.
        inner, whole: the edge's share of the line between the neighbouring strips, and of it all.
    """

    colour: Int[np.ndarray, "3"] | None
    depth: int
    width: int = 0
    inner: float = 0
    whole: float = 0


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
    views = pixels, pixels[::-1], across, across[::-1]  # Each with its outermost line first.
    sides = [_plain_strip(lines) for lines in views]
    if all(side.colour is None for side in sides):
        return [0] * 4
    depths = [side.depth for side in sides]
    for index, lines in enumerate(views):
        start, end = depths[2:] if index < 2 else depths[:2]
        if sides[index].colour is not None and start + end < lines.shape[1]:
            width, inner = _edge(lines[:, start : lines.shape[1] - end], sides[index])
            whole = inner * (1 - (start + end) / lines.shape[1])
            sides[index] = sides[index]._replace(width=width, inner=inner, whole=whole)
    # A rectangle that was pasted on a plain sky has straight edges too. So a border must lie
    # evenly around the picture, or be one of two even bars, or have an edge from end to end.
    pairs = sides[:2], sides[2:]
    around = [_even_widths(pair, [side.inner for side in pair]) for pair in pairs]
    # The outline of a round object, too, is nearly straight for a stretch of each side.
    if around[0] and around[1] and sum(side.inner >= 0.85 for side in sides) >= 2:
        return around[0] + around[1]
    if _is_padding(sides) or (any(around) and all(_is_mat(side) for side in sides)):
        return [side.width for side in sides]
    widths = []
    for pair in pairs:
        bars = _even_widths(pair, [side.whole for side in pair])
        widths += bars or [side.width if side.whole >= 0.95 else 0 for side in pair]
    return widths


def _even_widths(pair: list[_Side], edges: list[float]) -> list[int]:
    """The widths of opposite borders that match in colour and width, or else nothing."""
    first, second = pair
    if first.colour is None or second.colour is None:
        return []
    if abs(first.colour - second.colour).max() > 2 * _PLAIN:
        return []
    widest = max(first.width, second.width)
    if min(edges) >= 0.3 and abs(first.width - second.width) <= 3 + widest / 50:
        return [first.width, second.width]
    # Where a night scene meets a black bar there is no edge to see, but the other bar has one.
    (seen, hidden), edge = pair if edges[0] >= edges[1] else pair[::-1], max(edges)
    if edge >= 0.8 and not hidden.width and hidden.depth >= max(seen.depth - 8, seen.depth / 2):
        return [seen.width] * 2
    return []


def _is_padding(sides: list[_Side]) -> bool:
    """Whether black was added to fill a larger canvas, on whichever sides."""
    edged = [side for side in sides if side.width]
    black = all(side.colour is not None and side.colour.max() <= _PLAIN for side in edged)
    return black and all(side.inner >= 0.9 for side in edged) and len(edged) > 1


def _is_mat(side: _Side) -> bool:
    """Whether the side could belong to a white frame with a wider foot, as an instant photo has."""
    return side.colour is not None and side.colour.min() >= 235 and side.inner >= 0.9


def _distance(
    lines: UInt8[np.ndarray, "n w 3"], colour: Int[np.ndarray, "3"]
) -> Int[np.ndarray, "n samples"]:
    """How far a sample of each line's pixels is from `colour`, in the channel where it is most."""
    gaps = abs(_sampled(lines) - colour)
    return np.maximum(np.maximum(gaps[..., 0], gaps[..., 1]), gaps[..., 2])


def _sampled(lines: UInt8[np.ndarray, "n w 3"]) -> UInt8[np.ndarray, "n samples 3"]:
    # The step is odd, so that it does not follow JPEG's blocks.
    return lines[:, :: max(1, lines.shape[1] // _SAMPLES) | 1]


def _plain_strip(lines: UInt8[np.ndarray, "n w 3"]) -> _Side:
    """The colour of the outermost line and how many lines have it."""
    # Most sides are ruled out at once: no four fifths of their greens lie near any one value.
    greens = np.sort(_sampled(lines)[0, :, 1], kind="stable")
    spare = len(greens) // 5 + 1
    if (greens[-spare:] - greens[:spare]).min() > 12 * _PLAIN:
        return _Side(None, 0)
    colour = np.sort(lines[0], 0, "stable")[lines.shape[1] // 2].astype(np.int16)
    if np.mean(_distance(lines[:1], colour) <= 6 * _PLAIN) < 0.8:
        return _Side(None, 0)
    for start in range(0, len(lines), 64):
        plain = (_distance(lines[start : start + 64], colour) <= _PLAIN).mean(1) >= 0.95
        if not plain.all():
            return _Side(colour, start + int(plain.argmin()))
    return _Side(colour, len(lines))


def _edge(lines: UInt8[np.ndarray, "n w 3"], side: _Side) -> tuple[int, float]:
    """How many lines lie before a straight edge that ends the strip, and its share of a line."""
    assert side.colour is not None
    first = max(side.depth - 1, 0)
    distance = _distance(lines[first : side.depth + _RINGING + 2], side.colour)
    if len(distance) < 3:
        return 0, 0
    # A border that was saved without loss is exact, and so is its edge.
    exact = side.depth and not distance[0].any()
    sharp = distance[1].mean() >= 0.7 * distance[1:5].mean()
    if exact and sharp and np.mean(distance[1] > 2 * _PLAIN) >= 0.3:
        return side.depth, float(np.mean(distance[1] > 0))
    # Otherwise the edge is a rise over one or two lines that dwarfs the ripples before it.
    level = np.quantile(distance, 0.7, axis=1)
    for line in range(1, len(level) - 1):
        ripple, after = level[:line].max(), level[line + 1]
        high = after >= max(3 * ripple, 12 if side.depth else 40)
        begins = level[line] > ripple + _PLAIN and level[line] >= 0.25 * after
        if high and begins and after >= 0.7 * level[line + 1 : line + 5].max():
            # The next two lines are tinged by the border.
            return first + line + 2, float(np.mean(distance[line + 1] > max(ripple, _PLAIN)))
    return 0, 0
