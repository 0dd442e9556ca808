"""The checks that every command's options get, before any work."""

import collections
import os
from typing import Any

from typer.core import TyperCommand

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice


class Command(TyperCommand):
    """A command that drops nothing it is given. Typer alone keeps the last of a repeated option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed, _, given = self.make_parser(ctx).parse_args(args=list(args))
        rest = super().parse_args(ctx, args)
        for option, count in collections.Counter(given).items():
            name = " or ".join(option.opts + option.secondary_opts)
            if count > 1 and not option.multiple:
                raise InputError(f"{name} is given {count} times, but takes one value")
            value = typed.get(option.name)
            values: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
            if "" in values:  # Most often a shell variable that is not set.
                raise InputError(f"{name} is given an empty value")
            if name == "--set":
                _name_overridden(values)
            for url in (text for text in values if isinstance(text, str) and paths.is_url(text)):
                if isinstance(ctx.params.get(option.name), os.PathLike):
                    raise InputError(f"{name} takes a local path, and not the URL {url}")
                paths.checked(url)
        return rest


def _name_overridden(settings: list[str]) -> None:
    latest: dict[str, str] = {}
    for setting in settings:
        key = setting.partition("=")[0].strip()
        if latest.get(key, setting) != setting:
            notice(f"--set {latest[key]} is overridden by the later --set {setting}")
        latest[key] = setting
