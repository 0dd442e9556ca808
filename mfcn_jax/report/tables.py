"""Tables, as text and as Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.scores import PIXEL_SCORES
from mfcn_jax.terminal import printable


def cell(value: object) -> str:
    """A value as it stands in a table."""
    return (
        "-" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(value)
    )


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def lines(self) -> list[str]:
        """Aligned for a terminal: text to the left, numbers to the right."""
        columns = []
        for title, *values in zip(self.header, *self.rows, strict=True):
            texts = [cell(value) for value in (title, *values)]
            pad = str.ljust if all(isinstance(value, str) for value in values) else str.rjust
            columns.append([pad(text, max(map(len, texts))) for text in texts])
        return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]

    def markdown(self) -> str:
        def line(row: Sequence[object]) -> str:
            cells = (re.sub(r"[\\|<>*`\[\]&]|\b_|_\b", r"\\\g<0>", cell(value)) for value in row)
            return f"| {' | '.join(cells)} |\n"

        return line(self.header) + "|---" * len(self.header) + "|\n" + "".join(map(line, self.rows))


def pixel_table(result: Evaluation) -> Table:
    """The pixel scores, their floor, and each group's."""
    entries: list[tuple[str, object, dict[str, float | None]]] = [
        ("all tampered", result.tampered, result.pixel),
        ("floor: every pixel spliced", result.tampered, result.floor),
    ]
    for trait, values in result.groups.items():
        if len(values) > 1:
            entries += [(f"{trait}: {name}", s["tampered"], s) for name, s in values.items()]
    rows = [
        [name, count, *(scores[key] for key in PIXEL_SCORES)] for name, count, scores in entries
    ]
    return Table(["", "images", *PIXEL_SCORES], rows)


def image_table(result: Evaluation) -> Table:
    header = ["tampered", "authentic", "image auc", "tampered flagged", "authentic flagged"]
    return Table(header, [[result.tampered, result.authentic, *result.image.values()]])
