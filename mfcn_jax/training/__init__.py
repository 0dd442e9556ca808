"""Recipes, the jitted step, the loop and its checkpoints."""
