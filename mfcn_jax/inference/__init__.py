"""From a photo of any size to its probability maps."""
