"""What a run changes and saves, and how a network's arrays are divided for it."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import optax
from flax import nnx, traverse_util
from jaxtyping import Array, Float, Int, PyTree

from mfcn_jax.errors import InputError, unknown
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.weights import named_arrays, named_variables

# Arrays nested by their stored names, such as tree["encoder"]["fc6"]["kernel"].
Tree: TypeAlias = PyTree[Array]


class State(NamedTuple):
    """What a checkpoint holds. The loader's position and every random draw follow from `step`.

    Attributes:
        parameters: the weights that train.
        statistics: the network's other variables, such as batch statistics and random streams.
        average: the moving average of `parameters`, if the recipe keeps one.
    """

    step: Int[Array, ""]
    parameters: Tree
    statistics: Tree
    optimizer: optax.OptState
    class_weights: Float[Array, "branches 2"]
    average: Tree | None = None

    def as_saved(self) -> dict[str, Tree]:
        """The fields that are in use, which `State(**saved)` takes back."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def nested(arrays: Mapping[str, np.ndarray | Array]) -> Tree:
    return traverse_util.unflatten_dict(dict(arrays), sep=".")


def flat(*trees: Tree) -> dict[str, Array]:
    """The arrays of these trees by name. Of two with one name the later counts."""
    return {k: v for tree in trees for k, v in traverse_util.flatten_dict(tree, sep=".").items()}


def divide(network: MFCN, freeze: tuple[str, ...]) -> tuple[Tree, Tree, Tree]:
    """The network's weights that train, those that are frozen, and its other variables.

    A weight trains if the network says so and its name does not start with one in `freeze`.
    """
    weights = named_arrays(network, nnx.Param)
    training = set(named_arrays(network, network.trainable))
    for prefix in freeze:
        if not (matching := {name for name in weights if f"{name}.".startswith(f"{prefix}.")}):
            parts = [name.split(".") for name in weights]
            prefixes = {".".join(own[:end]) for own in parts for end in range(1, len(own) + 1)}
            raise unknown("part of the network to freeze:", prefix, prefixes)
        training -= matching
    if not training & weights.keys():
        raise InputError("every weight is frozen, so there is nothing to train")
    return (
        nested({name: array for name, array in weights.items() if name in training}),
        nested({name: array for name, array in weights.items() if name not in training}),
        other_variables(network),
    )


def other_variables(network: MFCN) -> Tree:
    return nested(named_arrays(network, nnx.Not(nnx.Param)))


def fix_frozen_statistics(network: MFCN, frozen: Tree) -> None:
    """Have each batch norm whose weights are all frozen use its statistics, and not change them."""
    names = flat(frozen).keys()
    fixed = {id(v) for name, v in named_variables(network).items() if name in names}
    for _, layer in nnx.iter_modules(network):
        if hasattr(layer, "use_running_average"):
            weights = [v for _, v in nnx.iter_graph(layer) if isinstance(v, nnx.Param)]
            if weights and all(id(weight) in fixed for weight in weights):
                layer.use_running_average = True
