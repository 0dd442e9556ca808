"""The GPU tests and the comparison with PyTorch, for a GPU machine without a network.

`pack` fills the folder `KIT` on a machine with a network, and `run` uses it on the other one.
"""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KIT = CHECKOUT / "gpu-kit"
CONTENTS, WHEELS = "contents.json", "wheels.tar.xz"
