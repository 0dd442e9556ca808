"""Timing two functions in turns."""

import time

import numpy as np


def in_turns(name: str, ours, theirs, rounds: int = 3):
    """Print both times and the median ratio, and return the two results."""
    seconds, results = np.empty((rounds, 2)), [None, None]
    for turn in range(rounds):
        for side, function in enumerate([ours, theirs]):
            began = time.perf_counter()
            results[side] = function()
            seconds[turn, side] = time.perf_counter() - began
    (own, other), ratio = np.median(seconds, 0), np.median(seconds[:, 1] / seconds[:, 0])
    print(f"{name}: {own:.3f} s against {other:.3f} s, {ratio:.1f} times as fast")
    return results
