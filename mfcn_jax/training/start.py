"""The weights that a run starts from."""

from mfcn_jax.errors import InputError
from mfcn_jax.models.file import Model
from mfcn_jax.models.imagenet import load_imagenet
from mfcn_jax.models.network import MFCN
from mfcn_jax.training.recipe import Recipe


def starting_network(recipe: Recipe, resuming: bool = False) -> MFCN:
    """The network as the recipe's `start` says, or an empty one that a checkpoint will fill."""
    if resuming or recipe.start in ("imagenet", "random"):
        network = MFCN(recipe.encoder, edge=recipe.edge, seed=None if resuming else recipe.seed)
        if recipe.start == "imagenet" and not resuming:
            load_imagenet(network, recipe.imagenet_file)
        return network
    network = Model.load(recipe.start).network
    encoder, edge = network.encoder_name, len(network.branches) == 2
    if (encoder, edge) != (recipe.encoder, recipe.edge):
        raise InputError(f"start = {recipe.start!r} needs encoder = {encoder!r} and edge = {edge}")
    return network
