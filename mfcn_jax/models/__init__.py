"""The networks, their pretrained weights, their tuning for speed, and the model file."""
