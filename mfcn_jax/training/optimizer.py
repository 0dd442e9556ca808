"""The recipe's optimiser, and what a recipe adds around any optimiser."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from mfcn_jax.training.recipe import Recipe


def learning_rate(recipe: Recipe, step: Int[Array, ""]) -> Float[Array, ""]:
    """The rate of the update that follows `step` finished ones."""
    rate = recipe.learning_rate * jnp.minimum(1, (step + 1) / (recipe.warmup_steps + 1))
    if recipe.schedule == "cosine":
        rate *= optax.cosine_decay_schedule(1, recipe.steps)(step)
    return rate


def _from_recipe(recipe: Recipe) -> optax.GradientTransformation:
    def schedule(step: Int[Array, ""]) -> Float[Array, ""]:
        return learning_rate(recipe, step)

    if recipe.optimizer == "sgd":
        decay = optax.add_decayed_weights(recipe.weight_decay)
        return optax.chain(decay, optax.sgd(schedule, recipe.momentum))
    return optax.adamw(
        schedule,
        weight_decay=recipe.weight_decay,
        mask=lambda parameters: jax.tree.map(lambda p: p.ndim > 1, parameters),
    )


def make_optimizer(
    recipe: Recipe, own: optax.GradientTransformation | None = None
) -> optax.GradientTransformation:
    """The recipe's optimiser or the caller's `own`, between clipping and `encoder_rate`."""
    parts = [_from_recipe(recipe) if own is None else own]
    if recipe.clip_norm:
        parts.insert(0, optax.clip_by_global_norm(recipe.clip_norm))
    if recipe.encoder_rate != 1:
        slower = optax.scale(recipe.encoder_rate)
        parts.append(optax.masked(slower, lambda tree: {name: name == "encoder" for name in tree}))
    # A chain of one would change the layout of the state, which checkpoints hold.
    return optax.with_extra_args_support(optax.chain(*parts) if len(parts) > 1 else parts[0])


def average_decay(recipe: Recipe, step: Int[Array, ""]) -> Float[Array, ""]:
    """The share of the average that `step` keeps. It starts low, to forget the first weights."""
    return jnp.minimum(recipe.average, (1 + step) / (10 + step))
