"""Paths, which are local or URLs."""

import os


def stem(path: str) -> str:
    """The file name without its folder and suffix."""
    return os.path.splitext(os.path.basename(path))[0]
