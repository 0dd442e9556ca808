"""`mfcn drlbp`."""

from typer import Typer

app = Typer()
