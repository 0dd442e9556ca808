"""Frozen dataclasses to and from TOML. A nested field has a dotted key, such as `perturb.jpeg`."""

import dataclasses
import functools
import json
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from mfcn_jax.errors import InputError, check_format, unknown
from mfcn_jax.storage import paths

FORMAT = 1
_BUILT_IN = {path.stem: path for path in Path(__file__).with_name("recipes").glob("*.toml")}
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@functools.cache
def _types(cls: type) -> dict[str, Any]:
    types: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(cls, include_extras=True).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            types |= {f"{name}.{key}": inner for key, inner in _types(hint).items()}
        else:
            types[name] = hint
    return types


def flatten(settings: Any) -> dict[str, Any]:
    """The values of a dataclass, or of nested tables, by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in (settings if isinstance(settings, dict) else vars(settings)).items():
        if isinstance(value, dict) or dataclasses.is_dataclass(value):
            flat |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def build(cls: Any, values: dict[str, Any]) -> Any:
    """The inverse of `flatten`."""
    arguments = {key: value for key, value in values.items() if "." not in key}
    for name, hint in typing.get_type_hints(cls).items():
        if dataclasses.is_dataclass(hint):
            own = {k.partition(".")[2]: v for k, v in values.items() if k.startswith(f"{name}.")}
            arguments[name] = build(hint, own)
    return cls(**arguments)


def checked(cls: type, key: str, value: Any) -> Any:
    """`value` as the type of the field `key`."""
    if key not in _types(cls):
        raise unknown("setting", key, _types(cls))
    return _convert(key, _types(cls)[key], value)


def _describe(hint: Any) -> str:
    """What a setting of this type may be, in words."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return f"{_WORDS[arguments[0]]} {arguments[1].description}"
    if origin is tuple:
        return (
            f"a {'list' if arguments[1] is ... else 'pair'} in [], each {_describe(arguments[0])}"
        )
    return f"one of {', '.join(arguments)}" if origin is Literal else _WORDS[hint]


def _convert(key: str, hint: Any, value: Any) -> Any:
    # Only numbers are read leniently, so that steps = 1e5 is whole.
    parts = value if isinstance(value, list | tuple) else [value]
    strict = not all(type(part) in (int, float) for part in parts) or hint is bool
    try:
        return msgspec.convert(str(value) if isinstance(value, str) else value, hint, strict=strict)
    except (msgspec.ValidationError, OverflowError) as error:
        raise InputError(f"{key} is {_describe(hint)}, not {value!r}") from error


def read(cls: type, source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that a recipe takes from its `base`, and its own."""
    path = _BUILT_IN.get(source, source)
    if not paths.is_file(path):
        raise InputError(
            f"{source} is neither a file nor a built-in recipe ({', '.join(sorted(_BUILT_IN))})"
        )
    try:
        table = tomllib.loads(paths.read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    if not table:
        raise InputError(f"{path} holds no setting")
    check_format(path, _convert("format", int, table.pop("format", FORMAT)), FORMAT)
    inherited: dict[str, Any] = {}
    if base := _convert("base", str, table.pop("base", "")):
        if base not in _BUILT_IN:
            raise unknown("base recipe", base, _BUILT_IN)
        for values in read(cls, base):
            inherited |= values
    own = {key: checked(cls, key, value) for key, value in flatten(table).items()}
    return (inherited | own, {}) if source in _BUILT_IN else (inherited, own)


def parse_overrides(cls: type, texts: Iterable[str]) -> dict[str, Any]:
    """The values of several `KEY=VALUE`. Of two for one key the later counts."""
    return dict(
        _parse_override(cls, text) for text in ([texts] if isinstance(texts, str) else texts)
    )


def _parse_override(cls: type, text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML, or text without quotes."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"a setting is written KEY=VALUE, not {text!r}")
    try:
        value = tomllib.loads(f"value = {raw.lower() if raw in ('True', 'False') else raw}")[
            "value"
        ]
    except tomllib.TOMLDecodeError:
        value = raw
    as_text = _types(cls).get(key) is str and not isinstance(value, str)
    return key, checked(cls, key, raw if as_text else value)


def dump(values: dict[str, Any]) -> str:
    """TOML, whose numbers, strings and lists are written as in JSON."""
    entries = {"format": FORMAT, **values}.items()
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in entries)
