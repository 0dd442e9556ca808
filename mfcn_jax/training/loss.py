"""The paper's loss, L_t = L_s + L_e, on logits (N, branches, H, W)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, UInt8

from mfcn_jax.augmentation.labels import PADDING, TAMPERED, edge_label

Logits = Float[Array, "n branches h w"]
Targets = Bool[Array, "n branches h w"]
Valid = Bool[Array, "n 1 h w"]  # False on padding.
Loss = Callable[[Logits, Targets, Valid], Float[Array, ""]]


def targets_of(label: UInt8[Array, "n h w"], edge: bool, edge_width: int) -> tuple[Targets, Valid]:
    """What the surface branch, and the edge branch if there is one, should mark."""
    targets = [label == TAMPERED, edge_label(label, edge_width)] if edge else [label == TAMPERED]
    valid = (label != PADDING)[:, None]
    return jnp.stack(targets, 1) & valid, valid


def splice_loss(
    logits: Logits,
    targets: Targets,
    valid: Valid,
    weights: Float[Array, "branches 2"],
    dice: float = 0,
) -> Float[Array, ""]:
    """The sum over branches of the class-weighted cross-entropy, averaged over valid pixels.

    Args:
        weights: for the negative and the positive class.
        dice: the weight of the soft Dice loss, averaged over the images that have a target.
    """
    truth = targets.astype(jnp.float32)
    weight = jnp.where(targets, weights[:, 1, None, None], weights[:, 0, None, None]) * valid
    entropy = optax.sigmoid_binary_cross_entropy(logits, truth)
    loss = (weight * entropy).sum() / jnp.maximum(valid.sum(dtype=jnp.float32), 1)
    if dice:
        p = jax.nn.sigmoid(logits) * valid
        overlap, predicted, actual = (x.sum((2, 3)) for x in (p * truth, p, truth))
        missed = (1 - 2 * overlap / (predicted + actual + 1)) * (actual > 0)
        loss += dice * (missed.sum(0) / jnp.maximum((actual > 0).sum(0), 1)).sum()
    return loss


def verdict_loss(logits: Logits, targets: Targets, valid: Valid) -> Float[Array, ""]:
    """The cross-entropy of "this image was tampered", read from its most suspect 16 x 16 cells.

    One false mark barely changes the mean over pixels, yet it flags the image.
    """
    surface = jnp.where(valid[:, 0], logits[:, 0], -20)
    count, rows, columns = len(surface), surface.shape[1] // 16, surface.shape[2] // 16
    cells = surface[:, : 16 * rows, : 16 * columns].reshape(count, rows, 16, columns, 16)
    suspicion = jax.nn.logsumexp(cells.mean((2, 4)), (1, 2))
    return optax.sigmoid_binary_cross_entropy(suspicion, targets[:, 0].any((1, 2))).mean()


def median_frequency_weights(
    pixels: Int[np.ndarray, "images branches 2"],
) -> Float[np.ndarray, "branches 2"]:
    """The weight of each class, from each image's count of its pixels.

    A class's frequency is its pixels over all pixels of the images in which it occurs, and its
    weight is the median frequency over its own (Eigen and Fergus, 2015).
    """
    pixels = pixels.astype(float)
    within = (pixels.sum(-1, keepdims=True) * (pixels > 0)).sum(0)
    frequency = pixels.sum(0) / np.maximum(within, 1)
    frequency[(frequency == 0).any(-1)] = 1  # With one class there is nothing to balance.
    return (np.median(frequency, -1, keepdims=True) / frequency).astype(np.float32)
