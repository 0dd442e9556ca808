"""The network that a run starts from, or goes on with."""

import dataclasses

from mfcn_jax.datasets.seen import Seen, seen_by_lists, unknown_past
from mfcn_jax.errors import InputError
from mfcn_jax.models import encoders
from mfcn_jax.models.encoders import EncoderSpec
from mfcn_jax.models.file import Model, shipped_path
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.pretrained import load_pretrained
from mfcn_jax.models.weights import named_arrays, set_arrays
from mfcn_jax.storage import paths
from mfcn_jax.training import checkpoint_model
from mfcn_jax.training.recipe import PRETRAINED, Recipe, RecordedName


def choose_encoder(recipe: Recipe, encoder: EncoderSpec | None) -> tuple[Recipe, EncoderSpec]:
    """The encoder to build, and the recipe with its name. A file never chooses code to import."""
    if encoder is not None:
        return dataclasses.replace(recipe, encoder=encoders.name_of(encoder)), encoder
    if isinstance(recipe.encoder, RecordedName) and recipe.encoder not in encoders.BUILT_IN:
        raise InputError(
            f"the recipe's file names the encoder {recipe.encoder}, and a file may not choose code "
            f"to import. If you trust it, add --set encoder={recipe.encoder}"
        )
    return recipe, recipe.encoder


def starts_from_a_model(recipe: Recipe) -> bool:
    return recipe.start not in (*PRETRAINED, "random")


def starting_network(recipe: Recipe, encoder: EncoderSpec) -> tuple[MFCN, Seen | None]:
    """The network as the recipe's `start` says and, if that is a model, what it has seen."""
    built_in = recipe.encoder in encoders.BUILT_IN
    network = MFCN(encoder, edge=recipe.edge, seed=recipe.seed, lora=recipe.lora)
    if not starts_from_a_model(recipe):
        if built_in and recipe.start in PRETRAINED:  # A caller's encoder loads its own weights.
            load_pretrained(network, recipe.imagenet_file)
        return network, None
    path = shipped_path(recipe.encoder) if recipe.start == "shipped" else recipe.start
    load = checkpoint_model.load if checkpoint_model.is_checkpoint(path) else Model.load
    parent = load(path, None if built_in else encoder)
    name, edge, lora = parent.network.encoder_name, parent.network.edge, parent.network.lora
    # New LoRA weights start as no change, so they may be added to a model that has none.
    if (
        not encoders.same_encoder(name, recipe.encoder)
        or edge != recipe.edge
        or lora not in (0, recipe.lora)
    ):
        raise InputError(
            f"start = {recipe.start!r} needs encoder = {name!r}, edge = {edge} and lora = {lora}"
        )
    set_arrays(network, named_arrays(parent.network))
    listed = parent.seen or (parent.path and seen_by_lists(paths.parent(parent.path)))
    return network, listed or unknown_past()
