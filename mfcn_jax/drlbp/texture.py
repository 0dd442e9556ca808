"""Chroma, its wavelet bands, and their DRLBP histograms (Satpathy, Jiang and Eng, 2014)."""

import functools
import itertools

import numpy as np
import pywt
from numpy.lib.stride_tricks import sliding_window_view

# Bit b of a code is neighbour b, clockwise from the top left.
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
_RUN = 8


def _strips(count: int, length: int) -> list[slice]:
    """Runs of `count` lines of this length, each small enough to be worked on in cache."""
    step = max(16, 2**17 // length)
    return [slice(start, start + step) for start in range(0, count, step)]


def chroma(image: np.ndarray) -> list[np.ndarray]:
    """JPEG's Cb and Cr of uint8 RGB, less 128, rounded exactly to whole levels."""
    planes = np.empty((2, *image.shape[:2]), np.int16)
    for rows in _strips(*image.shape[:2]):
        red, green, blue = np.ascontiguousarray(image[rows].transpose(2, 0, 1), np.int32)
        luma = 299 * red + 587 * green + 114 * blue
        planes[0, rows] = (1000 * blue - luma + 886) // 1772
        planes[1, rows] = (1000 * red - luma + 701) // 1402
    return list(planes)


@functools.cache
def _filter_bank(wavelet: str) -> np.ndarray:
    """(2, 1, _RUN, inputs): a run of low-pass and of high-pass outputs, as two matrices."""
    filters = np.array(pywt.Wavelet(wavelet).filter_bank[:2])[:, ::-1]
    rows = [np.pad(filters, [(0, 0), (2 * i, 2 * (_RUN - 1 - i))]) for i in range(_RUN)]
    return 16 * np.stack(rows, 1)[:, None]


def _analyse(x: np.ndarray, wavelet: str) -> np.ndarray:
    """16 times `pywt.dwt(x, wavelet, "symmetric", axis=0)`. Matrix products are much faster."""
    bank = _filter_bank(wavelet)
    overlap = bank.shape[-1] - 2 * _RUN
    outputs = (len(x) + overlap + 1) // 2
    # Mirrored about both ends, the signal repeats every 2 * len(x) samples.
    at = np.arange(-overlap, 2 * (outputs + -outputs % _RUN)) % (2 * len(x))
    at = np.minimum(at, 2 * len(x) - 1 - at)
    halves = np.empty((2, (len(at) - overlap) // (2 * _RUN), _RUN, x.shape[1]))
    for columns in _strips(x.shape[1], len(x)):
        padded = x[:, columns][at].astype(np.float64, copy=False)
        runs = sliding_window_view(padded, bank.shape[-1], 0)[:: 2 * _RUN].swapaxes(1, 2)
        np.matmul(bank, runs, out=halves[..., columns])
    return halves.reshape(2, -1, x.shape[1])[:, :outputs]


def bands(plane: np.ndarray, wavelet: str) -> list[np.ndarray]:
    """LL, LH, HL and HH in the order of `pywt.dwt2`, as float32 whole multiples of 1/256 level.

    Bands are full of exact ties, which float rounding would break differently on each machine.
    Rounding to that unit restores them.
    """
    halves = _analyse(plane.T, wavelet)
    # The offset keeps the dyadic values of spline wavelets off the rounding boundary.
    quarters = (band for half in halves for band in _analyse(half.T, wavelet))
    return [np.floor(np.add(b, 0.499, out=b), out=b).astype(np.float32) for b in quarters]


def _codes_and_weights(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's LBP code and gradient magnitude, and two spare columns of no weight.

    Outside the band, its border repeats.
    """
    height, width = band.shape
    stride = width + 2
    padded = np.empty((height + 3, stride), band.dtype)
    padded[1:-2, 1:-1], padded[1:-2, 0], padded[1:-2, -1] = band, band[:, 0], band[:, -1]
    padded[0], padded[-2:] = padded[1], padded[-3]

    def shifted(down: int, right: int) -> np.ndarray:
        # Flat views make each operation one contiguous loop.
        start = (1 + down) * stride + 1 + right
        return padded.ravel()[start : start + height * stride]

    centre = shifted(0, 0)
    codes = np.zeros(len(centre), np.uint8)
    for neighbour in reversed(_NEIGHBOURS):
        codes += codes
        codes += (shifted(*neighbour) >= centre).view(np.uint8)
    across, down = shifted(0, 1) - shifted(0, -1), shifted(1, 0) - shifted(-1, 0)
    across *= across
    down *= down
    across += down
    weights = np.sqrt(across, out=across).reshape(height, stride)
    weights[:, width:] = 0
    return codes.reshape(height, stride), weights


def drlbp(band: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """(blocks, 256): RLBP then DLBP of each block, with a sum of 1, or all 0 where it is flat."""
    codes, weights = _codes_and_weights(band)
    rows, columns = (
        [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
        for size, count in zip(band.shape, grid, strict=True)
    )
    columns[-1] = slice(columns[-1].start, None)  # Whole rows need no copy.
    blocks = itertools.product(rows, columns)
    counts = np.array([np.bincount(codes[b].ravel(), weights[b].ravel(), 256) for b in blocks])
    code, complement = counts[:, :128], counts[:, :127:-1]
    features = np.hstack([code + complement, abs(code - complement)])
    return features / np.maximum(features.sum(1, keepdims=True), 1e-30)
