"""What the encoders share in reading weights that were published for PyTorch."""

from collections.abc import Callable, Iterator

import numpy as np
from flax import nnx
from jaxtyping import Float

Reader = Callable[[str], np.ndarray]  # From the name in the published file to its array.
Published = Iterator[tuple[nnx.Variable | None, np.ndarray]]  # Our variables and their values.


def conv_kernel(weight: Float[np.ndarray, "k c h w"]) -> Float[np.ndarray, "h w c k"]:
    """A convolution's kernel, from PyTorch's layout to Flax's."""
    return weight.transpose(2, 3, 1, 0)
