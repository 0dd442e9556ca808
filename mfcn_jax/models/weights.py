"""A network's arrays by the names that files store them under, such as `encoder.fc6.kernel`.

A name is the array's NNX path, joined by dots. A module can keep a name that differs from its
attributes', by a class attribute `stored_names` that maps its own relative paths to stored ones.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import jax
import numpy as np
from flax import nnx

M = TypeVar("M", bound=nnx.Module)
AnyArray = jax.Array | np.ndarray


def _dotted(path: tuple) -> str:
    return ".".join(map(str, path))


def _entries(module: nnx.Module, state: nnx.State) -> list[tuple[str, tuple, object]]:
    """The stored name, the path and the value of each variable or bare array in `state`."""

    @functools.cache
    def owner(path: tuple) -> object:
        if not path:
            return module
        parent = owner(path[:-1])
        if isinstance(parent, Mapping):
            return parent.get(path[-1])
        if isinstance(parent, Sequence) and isinstance(path[-1], int):
            return parent[path[-1]]
        return getattr(parent, str(path[-1]), None)

    def stored_name(path: tuple) -> str:
        name = ""
        for depth in reversed(range(len(path))):
            name = f"{path[depth]}.{name}"
            for own, stored in getattr(type(owner(path[:depth])), "stored_names", {}).items():
                if name.startswith(f"{own}."):
                    name = stored + name.removeprefix(own)
                    break
        return name[:-1]

    return [(stored_name(path), path, value) for path, value in nnx.to_flat_state(state)]


def _leaves(name: str, value: object) -> dict[str, AnyArray]:
    """A variable usually holds one array, but it may hold a tree of them."""
    content = value.get_raw_value() if isinstance(value, nnx.Variable) else value
    if isinstance(content, AnyArray):
        return {name: content}
    return {
        _dotted((name, *(jax.tree_util.keystr((key,), simple=True) for key in keys))): leaf
        for keys, leaf in jax.tree.leaves_with_path(content)
    }


def _key_type(leaf: object) -> object:
    """The implementation of a random key, and None for any other array."""
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_impl(leaf) if is_key else None  # type: ignore[arg-type]


def _plain(leaf: AnyArray) -> AnyArray:
    if _key_type(leaf) is not None:
        return jax.random.key_data(leaf)
    if isinstance(leaf, bool | int | float):
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(type(leaf)))
    return leaf


def _typed(array: AnyArray, key_type: object) -> AnyArray:
    """The inverse of `_plain`."""
    return array if key_type is None else jax.random.wrap_key_data(array, impl=key_type)  # type: ignore[arg-type]


def named_variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    """The module's own variables: setting one changes the module."""
    entries = _entries(module, nnx.state(module))
    return {name: value for name, _, value in entries if isinstance(value, nnx.Variable)}


def named_arrays(module: nnx.Module, only: nnx.filterlib.Filter = ...) -> dict[str, AnyArray]:
    """Every array in the module, or those that an NNX filter selects. Random keys are uint32."""
    chosen = nnx.filterlib.to_predicate(only)
    return {
        leaf_name: _plain(leaf)
        for name, path, value in _entries(module, nnx.state(module))
        if chosen(path, value)
        for leaf_name, leaf in _leaves(name, value).items()
    }


class Skeleton(Generic[M]):
    """A module without its arrays. It is hashable, so it can be a static argument of `jit`."""

    def __init__(self, module: M) -> None:
        self._graph, state = nnx.split(module)
        entries = _entries(module, state)
        self._paths = tuple(path for _, path, _ in entries)
        self._tree = jax.tree.structure([value for *_, value in entries])
        self._key_types = {
            leaf_name: _key_type(leaf)
            for name, _, value in entries
            for leaf_name, leaf in _leaves(name, value).items()
        }
        self._hash = hash((self._graph, self._tree))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and (self is other or vars(self) == vars(other))

    def build(self, arrays: Mapping[str, AnyArray]) -> M:
        """A new module around all of `named_arrays`. This works under any JAX transformation."""
        leaves = [_typed(arrays[name], kind) for name, kind in self._key_types.items()]
        values = zip(self._paths, jax.tree.unflatten(self._tree, leaves), strict=True)
        return nnx.merge(self._graph, nnx.from_flat_state(values))


def set_arrays(module: nnx.Module, arrays: Mapping[str, AnyArray]) -> None:
    """Replace some or all of the module's `named_arrays`, in place."""
    unused, bare = set(arrays), {}
    for name, path, value in _entries(module, nnx.state(module)):
        leaves = _leaves(name, value)
        for key in unused & leaves.keys():
            leaves[key] = like(leaves[key], _typed(arrays[key], _key_type(leaves[key])))
            unused.remove(key)
        if isinstance(value, nnx.Variable):
            tree = jax.tree.structure(value.get_raw_value())
            value.set_raw_value(jax.tree.unflatten(tree, leaves.values()))
        else:
            bare[path] = leaves[name]
    if bare:
        nnx.update(module, nnx.from_flat_state(bare))
    if unused:
        raise KeyError(f"{type(module).__name__} has no array {min(unused)}")


def like(old: AnyArray, new: AnyArray) -> AnyArray:
    """`new`, as a JAX array if it replaces one: a layer may rely on what only those can do."""
    return jax.device_put(new) if isinstance(old, jax.Array) else new
