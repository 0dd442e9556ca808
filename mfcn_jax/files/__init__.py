"""Images, masks and dataset layouts as people have them."""
