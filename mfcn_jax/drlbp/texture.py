"""Wavelet bands, and their DRLBP histograms (Satpathy, Jiang and Eng, 2014)."""

import itertools

import numpy as np
import pywt

# Bit b of a code is neighbour b, clockwise from the top left.
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))


def bands(plane: np.ndarray, wavelet: str) -> list[np.ndarray]:
    """LL, LH, HL and HH of a uint8 plane, as integers in a fixed unit.

    Bands are full of exact ties, which float rounding would break differently on each machine.
    Rounding to 1/256 of a level restores them; Haar's halves need no rounding at all.
    """
    if wavelet != "haar":
        low, details = pywt.dwt2(plane.astype(np.float64), wavelet, "symmetric")
        # The offset keeps the dyadic values of spline wavelets off the rounding boundary.
        return [np.floor(256 * band + 0.499).astype(np.int32) for band in (low, *details)]
    if plane.shape[0] % 2 or plane.shape[1] % 2:
        plane = np.pad(plane, [(0, size % 2) for size in plane.shape], "edge")
    left, right = plane[:, ::2].astype(np.int16), plane[:, 1::2].astype(np.int16)
    rows = [(pairs[::2], pairs[1::2]) for pairs in (left + right, left - right)]
    return [band for top, bottom in rows for band in (top + bottom, top - bottom)]


def _codes_and_weights(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's LBP code and gradient magnitude. Outside the band, its border repeats."""
    height, width = band.shape
    stride = width + 2
    padded = np.empty((height + 3, stride), band.dtype)
    padded[1:-2, 1:-1], padded[1:-2, 0], padded[1:-2, -1] = band, band[:, 0], band[:, -1]
    padded[0], padded[-2:] = padded[1], padded[-3]

    def shifted(down: int, right: int) -> np.ndarray:
        # Flat views make each operation one contiguous loop. The spare columns go at the end.
        start = (1 + down) * stride + 1 + right
        return padded.ravel()[start : start + height * stride]

    centre = shifted(0, 0)
    codes = np.zeros(len(centre), np.uint8)
    for neighbour in reversed(_NEIGHBOURS):
        codes += codes
        codes += (shifted(*neighbour) >= centre).view(np.uint8)
    across = (shifted(0, 1) - shifted(0, -1)).astype(np.float32)
    down = (shifted(1, 0) - shifted(-1, 0)).astype(np.float32)
    weights = np.sqrt(across * across + down * down)
    return codes.reshape(height, stride)[:, :width], weights.reshape(height, stride)[:, :width]


def drlbp(band: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """(blocks, 256): RLBP then DLBP of each block, with a sum of 1, or all 0 where it is flat."""
    codes, weights = _codes_and_weights(band)
    rows, columns = (
        [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
        for size, count in zip(band.shape, grid, strict=True)
    )
    blocks = itertools.product(rows, columns)
    counts = np.array([np.bincount(codes[b].ravel(), weights[b].ravel(), 256) for b in blocks])
    code, complement = counts[:, :128], counts[:, :127:-1]
    features = np.hstack([code + complement, abs(code - complement)])
    return features / np.maximum(features.sum(1, keepdims=True), 1e-30)
