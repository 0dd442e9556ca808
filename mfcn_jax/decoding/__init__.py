"""From the bytes of an image, a mask or a map to its pixels."""
