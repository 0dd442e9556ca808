"""The one jitted step: perturb, derive edges, forward, loss, update."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, UInt8

from mfcn_jax.augmentation.batch import Batch, augment
from mfcn_jax.errors import InputError
from mfcn_jax.inference.engine import default_dtype
from mfcn_jax.models import tuning
from mfcn_jax.models.file import Model
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.weights import Skeleton
from mfcn_jax.runtime.devices import device_mesh, jit, platform_of, split_over
from mfcn_jax.training import sharding
from mfcn_jax.training.loss import (
    Loss,
    median_frequency_weights,
    splice_loss,
    targets_of,
    verdict_loss,
)
from mfcn_jax.training.optimizer import average_decay, learning_rate, make_optimizer
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.state import (
    State,
    Tree,
    divide,
    fix_frozen_statistics,
    flat,
    nested,
    other_variables,
)

StepMetrics = dict[str, Float[Array, ""]]
# Images, their targets, and the pixels that are not padding.
Examples = tuple[UInt8[Array, "n h w 3"], Bool[Array, "n branches h w"], Bool[Array, "n 1 h w"]]


class Trainer:
    """A recipe's step on a mesh of devices, over which each batch is split.

    Args:
        devices: the devices, or how many of them. By default all.
        loss, optimizer: the caller's own, in place of the recipe's.
    """

    def __init__(
        self,
        recipe: Recipe,
        network: MFCN,
        devices: int | Sequence[jax.Device] | None = None,
        loss: Loss | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        self.recipe, self.loss, self._own_optimizer = recipe, loss, optimizer is not None
        self.mesh = device_mesh(
            devices if isinstance(devices, Sequence) else jax.devices()[:devices]
        )
        platform = platform_of(self.mesh)
        self.dtype = default_dtype(platform) if recipe.precision == "auto" else recipe.precision
        self._replicated = jax.NamedSharding(self.mesh, jax.P())
        self._jit = partial(jit, platform=platform)
        self._optimizer = make_optimizer(recipe, optimizer)

        parameters, self.frozen, statistics = divide(network, recipe.freeze)
        tuned = tuning.for_training(network)
        fix_frozen_statistics(tuned, self.frozen)
        self._plain, self._tuned = Skeleton(network), Skeleton(tuned)
        self.shapes = self._laid_out(jax.eval_shape(self._first_state, parameters, statistics))
        self._where = jax.tree.map(lambda array: array.sharding, self.shapes)
        outputs = self._where, self._replicated
        self._step = self._jit(self.pure_step, donate_argnums=0, out_shardings=outputs)

    def _laid_out(self, tree: Tree) -> Tree:
        """The shapes of these arrays, with where they lie."""
        where = sharding.shardings(self.mesh, tree, self.recipe.shard)
        return jax.tree.map(
            lambda x, s: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s), tree, where
        )

    def _first_state(self, parameters: Tree, statistics: Tree) -> State:
        return State(
            step=jnp.zeros((), jnp.int32),
            parameters=parameters,
            statistics=statistics,
            optimizer=self._optimizer.init(parameters),
            class_weights=jnp.ones((1 + self.recipe.edge, 2), jnp.float32),
            average=parameters if self.recipe.average else None,
        )

    def initial_state(self, network: MFCN) -> State:
        parameters, _, statistics = divide(network, self.recipe.freeze)
        where = self._where.parameters, self._where.statistics
        first = self._jit(self._first_state, donate_argnums=(0, 1), out_shardings=self._where)
        return jax.block_until_ready(first(*sharding.place((parameters, statistics), where)))

    @cached_property
    def _frozen_on_devices(self) -> Tree:
        where = sharding.shardings(self.mesh, self.frozen, self.recipe.shard)
        return sharding.place(self.frozen, where)

    def shard(self, batch: Batch) -> Batch:
        """Start sending this process's part of a batch to its devices."""
        return split_over(self.mesh, batch)

    def model(self, state: State) -> Model:
        """The network on the host, with averaged weights if it has any, and no thresholds."""
        trained = sharding.fetch(self.mesh, (state.average or state.parameters, state.statistics))
        network = self._plain.build(flat(self.frozen, *trained))
        return Model(network, self.recipe.sides, self.recipe.mirror)

    def step(self, state: State, batch: Batch) -> tuple[State, StepMetrics]:
        """Train on this process's part of a batch, without waiting. `state` is consumed."""
        arguments = state, self._frozen_on_devices, self.shard(batch)
        with jax.set_mesh(self.mesh):
            return self._step(*arguments)

    def lower(self, batch: Batch) -> jax.stages.Lowered:
        """The step for a whole batch of these shapes. No array is placed on a device."""
        split = jax.NamedSharding(self.mesh, jax.P("batch"))
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split), batch
        )
        with jax.set_mesh(self.mesh):
            return self._step.lower(self.shapes, self._laid_out(self.frozen), batch)

    def is_finite(self, state: State) -> bool:
        """Whether no array of the state holds NaN or infinity. This waits for the devices."""
        return bool(self._all_finite(state))

    @cached_property
    def _all_finite(self) -> jax.stages.Wrapped:
        def check(state: State) -> Bool[Array, ""]:
            # An optimiser's state may hold an infinity on purpose, as the best loss so far.
            arrays = jax.tree.leaves((state.parameters, state.statistics))
            sound = [jnp.isfinite(x).all() for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
            return jnp.stack(sound).all()

        return self._jit(check, out_shardings=self._replicated)

    def class_weights(self, batches: Iterable[Batch]) -> Float[Array, "branches 2"]:
        """The median-frequency weights of these batches, as the network will see them."""

        def count(batch: Batch, step: Int[Array, ""]) -> Int[Array, "n branches 2"]:
            _, targets, valid = self.examples(batch, step)
            return jnp.stack([(~targets & valid).sum((2, 3)), targets.sum((2, 3))], -1)

        count = self._jit(count, out_shardings=self._replicated)
        with jax.set_mesh(self.mesh):
            pixels = [np.asarray(count(self.shard(b), np.int32(i))) for i, b in enumerate(batches)]
        return sharding.place(median_frequency_weights(np.concatenate(pixels)), self._replicated)

    def examples(self, batch: Batch, step: Int[Array, ""]) -> Examples:
        """What the network is given: a pure function of the batch, the seed and the step."""
        recipe = self.recipe
        key = jax.random.fold_in(jax.random.key(recipe.seed, impl="threefry2x32"), step)
        images, label, _ = augment(batch, key, recipe.crop, recipe.perturb, recipe.forge)
        return images, *targets_of(label, recipe.edge, recipe.edge_width)

    def _objective(
        self, parameters: Tree, statistics: Tree, examples: Examples, *, frozen: Tree, state: State
    ) -> tuple[Float[Array, ""], tuple[Tree, StepMetrics]]:
        recipe, (images, targets, valid) = self.recipe, examples
        weights = flat(frozen, parameters)
        if recipe.shard:  # Left to itself, the compiler may move the images instead.
            weights = jax.lax.with_sharding_constraint(weights, self._replicated)
        network = self._tuned.build(weights | flat(statistics))
        logits = network(images, self.dtype)
        if self.loss is None:
            loss = splice_loss(logits, targets, valid, state.class_weights, recipe.dice)
        elif jnp.shape(loss := self.loss(logits, targets, valid)):
            raise InputError(f"the loss must return a scalar, not the shape {jnp.shape(loss)}")
        if recipe.verdict_loss:
            loss += recipe.verdict_loss * verdict_loss(logits, targets, valid)
        marked = (logits[:, :1] > 0) & valid
        share = marked.sum(dtype=jnp.float32) / jnp.maximum(valid.sum(dtype=jnp.float32), 1)
        # What a layer sows while it runs is no part of the state.
        after = flat(other_variables(network))
        statistics = nested({name: after[name] for name in flat(statistics)})
        return loss / recipe.accumulate, (statistics, {"loss": loss, "predicted_share": share})

    def _gradients(
        self, state: State, frozen: Tree, examples: Examples
    ) -> tuple[Tree, Tree, StepMetrics]:
        """The gradients, the new statistics and the metrics, over the recipe's parts of a batch."""
        objective: Callable = partial(self._objective, frozen=frozen, state=state)
        if self.recipe.rematerialize:
            objective = jax.checkpoint(objective, policy=tuning.REMAT_POLICY)

        def gradient(statistics: Tree, part: Examples) -> tuple[Tree, Tree, StepMetrics]:
            gradients, rest = jax.grad(objective, has_aux=True)(state.parameters, statistics, part)
            return jax.lax.with_sharding_constraint(gradients, self._where.parameters), *rest

        def add_part(
            carry: tuple[Tree, Tree], part: Examples
        ) -> tuple[tuple[Tree, Tree], StepMetrics]:
            gradients, statistics, metrics = gradient(carry[1], part)
            return (jax.tree.map(jnp.add, carry[0], gradients), statistics), metrics

        if (parts := self.recipe.accumulate) == 1:
            return gradient(state.statistics, examples)
        # Each part takes every n-th image, so that it stays spread over the devices.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), examples)
        start = optax.tree.zeros_like(state.parameters), state.statistics
        (gradients, statistics), metrics = jax.lax.scan(add_part, start, split)
        return gradients, statistics, jax.tree.map(jnp.mean, metrics)

    def pure_step(self, state: State, frozen: Tree, batch: Batch) -> tuple[State, StepMetrics]:
        """What `step` compiles."""
        examples = self.examples(batch, state.step)
        gradients, statistics, metrics = self._gradients(state, frozen, examples)
        updates, optimizer = self._optimizer.update(
            gradients, state.optimizer, state.parameters, value=metrics["loss"]
        )
        parameters, average = optax.apply_updates(state.parameters, updates), state.average
        if average is not None:
            share = 1 - average_decay(self.recipe, state.step)
            average = optax.incremental_update(parameters, average, share)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        if not self._own_optimizer:
            metrics["learning_rate"] = learning_rate(self.recipe, state.step)
        weights = state.class_weights
        return State(state.step + 1, parameters, statistics, optimizer, weights, average), metrics
