"""Recognising a caller's own loss and optimiser, so that a run is not resumed with others.

Code cannot be compared, so each is tried on a small fixed input and its answers are recorded.
"""

import jax
import numpy as np
import optax

from mfcn_jax.errors import InputError
from mfcn_jax.training.loss import Loss
from mfcn_jax.training.recipe import Recipe

# A `kind` that must be equal, and `values` that must be close.
Probe = dict[str, str | list[float]]


def _values(tree: object) -> list[float]:
    arrays = (x for x in jax.tree.leaves(tree) if x.dtype.kind == "f")
    return np.nan_to_num([abs(np.asarray(array, float)).sum() for array in arrays]).tolist()


def probe_loss(loss: Loss | None, recipe: Recipe) -> Probe | None:
    if loss is None:
        return None
    if not callable(loss):
        raise InputError(f"loss is a function of logits, targets and valid, not {loss!r}")
    shape = 2, 1 + recipe.edge, recipe.crop, recipe.crop
    place = np.arange(np.prod(shape)).reshape(shape)
    logits, valid = 3 * np.sin(place).astype(np.float32), place[:, :1] % 7 > 0
    try:
        values = _values(jax.jit(loss)(logits, (place % 3 == 0) & valid, valid))
    except (TypeError, ValueError):  # It may need the real batch; the step reports a true fault.
        values = []
    return {"kind": "a function", "values": values}


def probe_optimizer(optimizer: optax.GradientTransformation | None) -> Probe | None:
    """Only the first update is recorded, so a schedule may be stretched when a run is extended."""
    if optimizer is None:
        return None
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"optimizer is an Optax transformation, not {optimizer!r}")
    weights = {"encoder": {"kernel": np.array([[0.5, -2], [30, 4]], "f4")}}
    gradients = {"encoder": {"kernel": np.array([[3, -0.01], [0.2, 40]], "f4")}}
    update = optax.with_extra_args_support(optimizer).update
    try:
        first = jax.jit(lambda w, g: update(g, optimizer.init(w), w, value=np.float32(1)))
        updates, state = first(weights, gradients)
    except (TypeError, ValueError, KeyError):  # Its masks or labels need the real parameters.
        return {"kind": "a transformation of the network's own parameters", "values": []}
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)]
    return {"kind": " ".join(names), "values": _values((updates, state))}


def check_same(name: str, run: str, stored: Probe | None, given: Probe | None) -> None:
    """Refuse to resume the run in the folder `run` with another loss or optimiser."""
    if stored is None and given is None:
        return
    if stored is None or given is None:
        whose = "its recipe's" if stored is None else "a caller's own"
        advice = "leave it out" if stored is None else f"give the same `{name}` to `train` again"
        raise InputError(
            f"{run} was trained with {whose} {name}; {advice}, or choose another folder"
        )
    old, new = np.array(stored["values"]), np.array(given["values"])
    if (
        stored["kind"] != given["kind"]
        or old.shape != new.shape
        or not np.allclose(old, new, 2e-3, 0)
    ):
        raise InputError(f"{run} was trained with another {name}; choose another output folder")
