"""What is done to training images on the device: forging, perturbing and edge labels."""
