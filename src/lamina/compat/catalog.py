"""What PyTorch has, which tells a name that Lamina lacks from a misspelt one, and where a name is at home.

Each row of `names.tsv` has a module, a kind and some names. They are its submodules if the kind is `modules`, and its
own if the kind is `names`. Any other kind is the module in which the same objects are at home.
"""

from __future__ import annotations

from functools import cache
from importlib import resources

PYTORCH_VERSION = "2.13.0"


@cache
def _rows() -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for line in resources.files("lamina.compat").joinpath("names.tsv").read_text(encoding="utf-8").splitlines():
        path, kind, names = line.split("\t")
        rows.setdefault(path, {})[kind] = names
    return rows


@cache
def submodules(path: str) -> frozenset[str]:
    return frozenset(_rows().get(path, {}).get("modules", "").split())


def is_module(path: str) -> bool:
    parent, _, name = path.rpartition(".")
    return path == "torch" or name in submodules(parent)


@cache
def homes(path: str) -> dict[str, str]:
    """The names of a module, each with the module that is its home. Empty for a module that Lamina does not follow."""
    rows = {kind: names for kind, names in _rows().get(path, {}).items() if kind != "modules"}
    return {name: path if kind == "names" else kind for kind, names in rows.items() for name in names.split()}


def may_have(path: str, name: str) -> bool:
    """Whether PyTorch has this name, as far as the table can tell."""
    return name in homes(path) if homes(path) else not name.startswith("__")
