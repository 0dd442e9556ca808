"""The report: one HTML page that needs no network and runs no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
from PIL import Image

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.report.tables import Table, cell
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import encode_text

REPORT = "report.html"
_PATHS = ("data", "maps")  # Facts that are shown without their folders.


class Card(NamedTuple):
    """One image on the page. `picture` is a JPEG, or None if the image is no longer there."""

    name: str
    picture: bytes | None
    label: str
    flagged: bool
    facts: Mapping[str, object]

    @property
    def size(self) -> tuple[int, int]:
        """The picture's (width, height)."""
        return Image.open(io.BytesIO(self.picture or b""), formats=["JPEG"]).size


def render_page(
    title: str,
    summary: Sequence[str],
    galleries: Mapping[str, Sequence[Card]],
    left_out: tuple[Sequence[Excluded], int],
    facts: Mapping[str, object],
    tables: Sequence[Table] = (),
    plots: Mapping[str, bytes] | None = None,
) -> bytes:
    """The page's file. `left_out` is what `privacy.left_out` gives."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters |= {"cell": cell, "base64": lambda data: base64.b64encode(data).decode()}
    facts = {k: paths.name(paths.absolute(str(v))) if k in _PATHS else v for k, v in facts.items()}
    content = {"galleries": galleries, "tables": tables, "plots": plots or {}, "facts": facts}
    page, (excluded, others) = templates.get_template("page.html"), left_out
    return encode_text(
        page.render(title=title, summary=summary, excluded=excluded, others=others, **content)
    )
