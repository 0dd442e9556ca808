"""`Localizer`, and running a network on photos of any size."""
