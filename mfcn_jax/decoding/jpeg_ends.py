"""Telling a JPEG that lacks only its end marker from one that was cut short."""

import re

END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_SCAN, _FRAMES = 0xDA, (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)


def endings() -> tuple[bytes, bytes]:
    """Two ways to end a file. They decode to the same pixels only if no data is missing.

    A decoder makes up zeros where data ends early, and reads the second ending's noise instead.
    Restart markers carry that noise to a file that was cut just before one.
    """
    noise = bytes(range(182, 0, -3)) * 8
    return END, noise + b"".join(bytes([0xFF, 0xD0 + n]) + noise for n in range(8)) + END


def has_every_scan(content: bytes) -> bool:
    """Whether the scans cover the last bit of all 64 coefficients of each component.

    A progressive file that was cut between two scans decodes without an error, but blurred.
    """
    missing: set[tuple[int, int]] = {(-1, -1)}
    position = 2
    while marker := _MARKER.search(content, position):
        start = marker.end()
        position = start + int.from_bytes(content[start : start + 2])
        kind, body = content[start - 1], content[start + 2 : position]
        if position > len(content):
            return False
        if kind in _FRAMES:
            missing = {(component, k) for component in body[6::3] for k in range(64)}
        elif kind == _SCAN and len(body) > 3 and body[-1] & 0x0F == 0:
            band = range(body[-3], body[-2] + 1)
            missing -= {(component, k) for component in body[1:-3:2] for k in band}
    return not missing
