"""The networks, their ImageNet weights and the model file."""
