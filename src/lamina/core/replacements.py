"""The kernels that users have put in place of built-in ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lamina.kernel import jit


class Implementation(NamedTuple):
    """A function in the kernel language, and for a whole kernel, one that says how many items it is run for."""

    body: Callable[..., Any]
    items: Callable[..., Any] | None = None
    # For a replacement: gives the same object for as long as the Python values that those two read are the same.
    revision: Callable[[], Any] = type(None)


# For each primitive. The last one counts.
replacements: dict[Any, tuple[Implementation, ...]] = {}
# What the cached kernels were built from.
_built_from: list[Any] = []


def revisions() -> list[Any]:
    """Those of the replacements that count. If one has changed, the cached kernels go."""
    now = [each[-1].revision() for each in replacements.copy().values()]
    if now != _built_from:
        jit.kernels.clear()
        _built_from[:] = now
    return now


def following_revisions(link: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """What `link` gives, linked again whenever a replacement would read other values."""
    latest = revisions(), link()

    def launch(*arguments: Any) -> Any:
        nonlocal latest
        if (now := revisions()) != latest[0]:
            latest = now, link()
        return latest[1](*arguments)

    return launch
