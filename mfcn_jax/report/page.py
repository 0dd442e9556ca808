"""The report: one HTML page that needs no network and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.report.tables import Table, cell
from mfcn_jax.storage.output import write_text

REPORT = "report.html"


class Card(NamedTuple):
    """One image on the page. `picture` is a JPEG of (height, width) `size`."""

    name: str
    picture: bytes
    size: tuple[int, ...]
    label: str
    flagged: bool
    facts: Mapping[str, object]


def write_page(
    path: Path,
    title: str,
    summary: Sequence[str],
    galleries: Mapping[str, Sequence[Card]],
    excluded: Sequence[Excluded],
    facts: Mapping[str, object],
    tables: Sequence[Table] = (),
    plots: Mapping[str, bytes] | None = None,
) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters |= {"cell": cell, "base64": lambda data: base64.b64encode(data).decode()}
    content = {"galleries": galleries, "tables": tables, "plots": plots or {}, "facts": facts}
    page = templates.get_template("page.html")
    write_text(path, page.render(title=title, summary=summary, excluded=excluded, **content))
