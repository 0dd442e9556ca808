import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mfcn_jax import MFCN, Recipe
from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.bench.inputs import fixed_batch
from mfcn_jax.training.loss import median_frequency_weights, splice_loss, targets_of, verdict_loss
from mfcn_jax.training.optimizer import make_optimizer
from mfcn_jax.training.step import Trainer


def test_the_loss_is_a_weighted_softmax_that_leaves_padding_out(rng):
    label = rng.integers(3, size=(2, 6, 7)).astype(np.uint8)
    scores, weights = rng.standard_normal((2, 2, 6, 7), np.float32), np.float32([[0.6, 4]])
    pixels = F.cross_entropy(
        torch.tensor(scores),
        torch.tensor(label).long(),
        torch.tensor(weights[0]),
        ignore_index=PADDING,
        reduction="sum",
    )
    found = splice_loss(scores[:, 1:] - scores[:, :1], *targets_of(label, False, 1), weights)
    assert float(found) == pytest.approx(pixels.item() / (label != PADDING).sum(), rel=1e-5)


def test_median_frequency_counts_only_images_that_hold_the_class():
    pixels = np.array([[[90, 10], [100, 0]], [[100, 0], [100, 0]], [[70, 30], [100, 0]]])
    authentic, spliced = 260 / 300, 40 / 200
    median = (authentic + spliced) / 2
    np.testing.assert_allclose(
        median_frequency_weights(pixels),
        [[median / authentic, median / spliced], [1, 1]],
        rtol=1e-6,
    )


def test_the_papers_sgd_matches_pytorch(rng):
    optimizer, ours = make_optimizer(Recipe(learning_rate=0.1)), rng.standard_normal(5, np.float32)
    theirs, state = torch.tensor(ours), optimizer.init(ours)
    reference = torch.optim.SGD([theirs], 0.1, 0.9, weight_decay=5e-4)
    for gradient in rng.standard_normal((4, 5), np.float32):
        update, state = optimizer.update(gradient, state, ours)
        ours, theirs.grad = ours + update, torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_adamw_and_its_schedule_match_pytorch(rng):
    recipe = Recipe.load("compact", ["steps=6", "warmup_steps=2", "learning_rate=0.1"])
    ours = {"kernel": rng.standard_normal((2, 3), np.float32), "bias": np.ones(3, np.float32)}
    theirs = {name: torch.tensor(array) for name, array in ours.items()}
    groups = [{"params": [theirs["kernel"]]}, {"params": [theirs["bias"]], "weight_decay": 0}]
    reference, optimizer = torch.optim.AdamW(groups, weight_decay=0.05), make_optimizer(recipe)
    state = optimizer.init(ours)
    for step in range(6):
        gradients = {name: rng.standard_normal(x.shape, np.float32) for name, x in ours.items()}
        updates, state = optimizer.update(gradients, state, ours)
        ours = jax.tree.map(np.add, ours, updates)
        for group, name in zip(reference.param_groups, ["kernel", "bias"], strict=True):
            group["lr"] = 0.1 * min(1, (step + 1) / 3) * (1 + np.cos(np.pi * step / 6)) / 2
            theirs[name].grad = torch.tensor(gradients[name])
        reference.step()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4)


def test_the_dice_loss_counts_only_images_with_a_target():
    label, logits = np.zeros((2, 10, 10), np.uint8), np.full((2, 1, 10, 10), -30, np.float32)
    label[0, :4], logits[:, :, 2:5] = 1, 30  # 40 true pixels and 30 marked ones, 20 of them both.
    loss = splice_loss(logits, *targets_of(label, False, 1), np.zeros((1, 2), np.float32), dice=3)
    assert float(loss) == pytest.approx(3 * (1 - 2 * 20 / (40 + 30 + 1)))


def after_a_step(batch, *settings):
    network = MFCN("tiny")
    trainer = Trainer(
        Recipe.load("tiny", ["optimizer=sgd", "perturb.flip=0", *settings]), network, 1
    )
    before = trainer.initial_state(network)
    start = jax.tree.map(np.array, before.parameters)
    state, metrics = trainer.step(before, batch)
    changes = jax.tree.leaves(jax.tree.map(np.subtract, state.parameters, start))
    return float(metrics["loss"]), np.concatenate(changes, None)


def test_bfloat16_with_no_tampered_pixel_stays_finite():
    batch = fixed_batch(2, (32, 32))
    loss, change = after_a_step(
        batch._replace(label=0 * batch.label), "precision=bfloat16", "dice=1"
    )
    assert np.isfinite(loss) and np.isfinite(change).all() and change.any()


@pytest.mark.slow
def test_accumulation_and_rematerialisation_keep_the_update():
    batch = fixed_batch(4, (64, 64))
    doubled = jax.tree.map(lambda x: np.repeat(x, 2, 0), batch)  # Each part is then the batch.
    loss, change = after_a_step(batch, "precision=float32")
    other_loss, other = after_a_step(
        doubled, "precision=float32", "accumulate=2", "rematerialize=true"
    )
    assert other_loss == pytest.approx(loss, rel=1e-5)
    assert np.linalg.norm(other - change) < 0.02 * np.linalg.norm(change)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(platform):
    network, batch = MFCN("compact", seed=None), fixed_batch(2, (64, 64))
    trainer = Trainer(Recipe.load("compact", ["crop=64", "precision=bfloat16"]), network, 1)
    arguments = (
        trainer.shapes,
        trainer.frozen,
        batch._replace(donor=np.zeros((2, 64, 64, 4), np.uint8)),
    )
    text = (
        jax.jit(trainer.pure_step).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    )
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) > 80 and all("bf16" in line for line in convolutions)


def test_the_verdict_loss_sees_one_false_mark_and_no_padding():
    logits, label = np.full((1, 1, 64, 64), -9, np.float32), np.zeros((1, 64, 64), np.uint8)

    def loss():
        return float(verdict_loss(logits, *targets_of(label, False, 1)))

    assert loss() < 0.01
    logits[..., 16:32, 48:] = 5
    assert loss() == pytest.approx(np.logaddexp(0, 5), rel=1e-3)
    label[:, :, 48:] = PADDING
    assert loss() < 0.01
    label[:, :, 48:] = 1
    assert loss() == pytest.approx(np.logaddexp(0, -5), rel=1e-3)
