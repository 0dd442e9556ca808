"""The one jitted step: perturb, derive edges, forward, loss, update."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from mfcn_jax.augmentation.batch import Batch, augment
from mfcn_jax.inference.engine import default_dtype
from mfcn_jax.models.file import Model
from mfcn_jax.models.layers import CONVOLVED
from mfcn_jax.models.network import MFCN
from mfcn_jax.runtime.devices import device_mesh, jit, split_over
from mfcn_jax.training.loss import median_frequency_weights, splice_loss, targets_of, verdict_loss
from mfcn_jax.training.recipe import Recipe


class State(NamedTuple):
    """What a checkpoint holds. The loader's position and every random draw follow from `step`."""

    step: Any
    parameters: Any
    statistics: Any
    optimizer: Any
    class_weights: Any


def make_optimizer(recipe: Recipe) -> optax.GradientTransformation:
    def schedule(step: Any) -> Array:
        rate = recipe.learning_rate * jnp.minimum(1, (step + 1) / (recipe.warmup_steps + 1))
        if recipe.schedule == "cosine":
            rate *= optax.cosine_decay_schedule(1, recipe.steps)(step)
        return rate

    if recipe.optimizer == "sgd":
        decay = optax.add_decayed_weights(recipe.weight_decay)
        return optax.chain(decay, optax.sgd(schedule, recipe.momentum))
    return optax.adamw(
        schedule,
        weight_decay=recipe.weight_decay,
        mask=lambda parameters: jax.tree.map(lambda p: p.ndim > 1, parameters),
    )


class Trainer:
    """A recipe's step on a mesh of all devices: the state is replicated and the batch is split."""

    def __init__(self, recipe: Recipe, network: MFCN, devices: int | None = None) -> None:
        self.recipe = recipe
        self.mesh = device_mesh(jax.devices()[:devices])
        self.replicated = jax.NamedSharding(self.mesh, jax.P())
        self.dtype = default_dtype() if recipe.precision == "auto" else recipe.precision
        self._graph = nnx.graphdef(network)
        self._optimizer = make_optimizer(recipe)
        self._step = jit(self.pure_step, donate_argnums=0, out_shardings=self.replicated)

    def initial_state(self, network: MFCN) -> State:
        parameters, statistics = map(nnx.to_pure_dict, nnx.state(network, nnx.Param, nnx.BatchStat))
        # Zeros from the host, because JAX would compile once for every shape.
        shapes = jax.eval_shape(self._optimizer.init, parameters)
        optimizer = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
        weights = np.ones((1 + self.recipe.edge, 2), np.float32)
        return self.replicate(State(np.int32(0), parameters, statistics, optimizer, weights))

    def replicate(self, tree: Any) -> Any:
        """Copies of the host's arrays, on every device."""
        place = partial(jax.make_array_from_process_local_data, self.replicated)
        return jax.block_until_ready(jax.tree.map(lambda x: place(np.array(x)), tree))

    def shard(self, tree: Any) -> Any:
        """This host's part of a batch, as its part of the global one."""
        return split_over(self.mesh, tree)

    def network(self, state: State) -> MFCN:
        """The network, with its weights copied to the host."""
        return nnx.merge(self._graph, *jax.tree.map(np.array, (state.parameters, state.statistics)))

    def model(self, state: State) -> Model:
        """The same, with the recipe's way of applying it, and no thresholds yet."""
        return Model(self.network(state), self.recipe.sides, self.recipe.mirror)

    def step(
        self, state: State, batch: Batch, stop: bool = False
    ) -> tuple[State, dict[str, Array]]:
        """Train on this host's part of a batch. `state` is consumed.

        The metrics' `stop` is true on every host if any host passed true.
        """
        with jax.set_mesh(self.mesh):
            return self._step(state, *self.shard((batch, np.full(len(batch.image), stop))))

    def class_weights(self, batches: Iterable[Batch]) -> Array:
        """The median-frequency weights of these batches, as the network will see them."""

        def count(batch: Batch, step: Array) -> Array:
            _, targets, valid = self.examples(batch, step)
            return jnp.stack([(~targets & valid).sum((2, 3)), targets.sum((2, 3))], -1)

        count = jit(count, out_shardings=self.replicated)
        with jax.set_mesh(self.mesh):
            pixels = [np.asarray(count(self.shard(b), np.int32(i))) for i, b in enumerate(batches)]
        return self.replicate(median_frequency_weights(np.concatenate(pixels)))

    def examples(self, batch: Batch, step: Array) -> tuple[Array, Array, Array]:
        """Images, targets and valid pixels: a pure function of the batch, the seed and the step."""
        recipe = self.recipe
        key = jax.random.fold_in(jax.random.key(recipe.seed), step)
        images, label, _ = augment(batch, key, recipe.crop, recipe.perturb, recipe.forge)
        return images, *targets_of(label, recipe.edge, recipe.edge_width)

    def pure_step(self, state: State, batch: Batch, stop: Array) -> tuple[State, dict[str, Array]]:
        """What `step` compiles."""
        parts = self.recipe.accumulate

        def objective(parameters: Any, statistics: Any, examples: Any) -> tuple[Array, Any]:
            images, targets, valid = examples
            network = nnx.merge(self._graph, parameters, statistics)
            logits = network(images, self.dtype)
            loss = splice_loss(logits, targets, valid, state.class_weights, self.recipe.dice)
            if self.recipe.verdict_loss:
                loss += self.recipe.verdict_loss * verdict_loss(logits, targets, valid)
            share = ((logits[:, :1] > 0) & valid).sum() / jnp.maximum(valid.sum(), 1)
            statistics = nnx.to_pure_dict(nnx.state(network, nnx.BatchStat))
            return loss / parts, (statistics, {"loss": loss, "predicted_share": share})

        if self.recipe.rematerialize:
            policy = jax.checkpoint_policies.save_only_these_names(CONVOLVED)
            objective = jax.checkpoint(objective, policy=policy)

        gradient = partial(jax.grad(objective, has_aux=True), state.parameters)

        def add_part(carry: Any, part: Any) -> tuple[Any, Any]:
            gradients, (statistics, metrics) = gradient(carry[1], part)
            return (jax.tree.map(jnp.add, carry[0], gradients), statistics), metrics

        examples = self.examples(batch, state.step)
        if parts == 1:
            gradients, (statistics, metrics) = gradient(state.statistics, examples)
        else:
            # Each part takes every n-th image, so that it stays spread over the devices.
            split = [x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1) for x in examples]
            start = optax.tree.zeros_like(state.parameters), state.statistics
            (gradients, statistics), metrics = jax.lax.scan(add_part, start, split)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.parameters)
        parameters = optax.apply_updates(state.parameters, updates)
        state = State(state.step + 1, parameters, statistics, optimizer, state.class_weights)
        return state, jax.tree.map(jnp.mean, metrics) | {"stop": stop.any()}
