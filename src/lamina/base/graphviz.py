"""Writing Graphviz's DOT language."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

# Graphviz reads backslash escapes and HTML entities inside quoted strings too.
_ESCAPES = dict.fromkeys(range(32), " ") | str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\l"})

# Graphviz refuses a quoted string of more than 16 KiB, but joins shorter ones with "+".
_PIECE = 2000
_WIDTH = 120


def quoted(text: str) -> str:
    pieces = [text[start : start + _PIECE] for start in range(0, len(text) or 1, _PIECE)]
    return " + ".join([f'"{piece.translate(_ESCAPES)}"' for piece in pieces])


def box(name: str, lines: Iterable[str], color: str = "white") -> str:
    """A node that shows `lines`, aligned to the left and wrapped."""
    label = "".join([textwrap.fill(line, _WIDTH, subsequent_indent=" " * 8) + "\n" for line in lines])
    return f"{name} [label={quoted(label)}, fillcolor={color}];"


def arrow(source: str, target: str, label: str = "") -> str:
    return f"{source} -> {target}" + (f" [label={quoted(label)}];" if label else ";")


def digraph(statements: Iterable[str]) -> str:
    styles = "node [shape=box, style=filled, fontname=monospace];", "edge [fontname=monospace];"
    return "\n".join(["digraph {", *[f"    {statement}" for statement in (*styles, *statements)], "}\n"])
