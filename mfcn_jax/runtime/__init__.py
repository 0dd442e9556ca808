"""Devices, compilation, and the settings of the process."""
