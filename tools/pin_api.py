"""Write `tests/api.txt`: every public name, with its parameters. Run it after adding one.

It refuses to pin a change that would break a program written against what is pinned.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any

import typer.main
from public_api import INTERNAL_MEMBERS, MODULES, exports

from lamina.cli.app import app

PINS = Path(__file__).resolve().parents[1] / "tests" / "api.txt"


class _Text(str):
    __repr__ = str.__str__


def _default(value: Any) -> Any:
    """A literal as it is, and anything else as `...`, since its text may differ from run to run."""
    try:
        return (
            value if value is Parameter.empty else _Text(repr(ast.literal_eval(repr(value))).replace("Ellipsis", "..."))
        )
    except (ValueError, SyntaxError):
        return _Text("...")


def _parameters(value: Any) -> str:
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([x.replace(annotation=x.empty, default=_default(x.default)) for x in found]))


def _member(kind: type, name: str) -> str:
    value = inspect.getattr_static(kind, name)
    return _parameters(getattr(kind, name)) if callable(value) or isinstance(value, classmethod) else ""


def _members(kind: type, exported: set[type]) -> Iterator[tuple[str, str]]:
    """A class's public members, but for those that an exported base has in the same form."""
    names = {name for base in kind.__mro__ if base.__module__.startswith("lamina") for name in vars(base)}
    for name in sorted(names - set(INTERNAL_MEMBERS.get(kind.__name__, "").split())):
        bases = [base for base in kind.__mro__[1:] if base in exported and name in dir(base)]
        if not name.startswith("_") and all(_member(base, name) != _member(kind, name) for base in bases):
            yield name, _member(kind, name)


def present() -> dict[str, str]:
    named = {f"{module}.{name}": value for module in MODULES for name, value in exports(module).items()}
    found = {name: _parameters(value) for name, value in named.items()}
    classes = {value: name for name, value in reversed(named.items()) if isinstance(value, type)}
    for kind, name in classes.items():
        found |= {f"{name}.{member}": parameters for member, parameters in _members(kind, set(classes))}
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        found[f"$ lamina {name}"] = ""
        flags = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        found |= {f"$ lamina {name} {flag}": "" for flag in flags}
    return found


def pinned() -> dict[str, str]:
    lines = PINS.read_text(encoding="utf-8").splitlines()
    return {name: opening + rest for name, opening, rest in (line.partition("(") for line in lines)}


def _signature(text: str) -> list[Parameter]:
    return list(inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters.values())


def still_takes(new: str, old: str) -> bool:
    """Whether every call that suits the old parameters means the same with the new."""
    if new == old or not old or not new:
        return new == old or not old
    before, after = _signature(old), _signature(new)
    by_name = {x.name: x for x in after}
    for position, x in enumerate(before):
        match = by_name.get(x.name) if x.kind is x.KEYWORD_ONLY else after[position] if position < len(after) else None
        if x.kind is x.VAR_KEYWORD:
            match = after[-1]
        if match is None or x.default not in (x.empty, match.default):
            return False
        is_named_alike = match.name == x.name or x.kind in (x.POSITIONAL_ONLY, x.VAR_POSITIONAL, x.VAR_KEYWORD)
        is_widened = match.kind is x.POSITIONAL_OR_KEYWORD and x.kind in (x.POSITIONAL_ONLY, x.KEYWORD_ONLY)
        if not is_named_alike or not (match.kind is x.kind or is_widened):
            return False
        by_name.pop(match.name)
    return all(x.default is not x.empty or x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in by_name.values())


def breaks(new: dict[str, str], old: dict[str, str]) -> list[str]:
    broken = [name for name in old if name not in new or not still_takes(new[name], old[name])]
    return [f"{name}{old[name]} is now {new.get(name, 'gone')}" for name in broken]


if __name__ == "__main__":
    api = present()
    if PINS.exists() and (problems := breaks(api, pinned())):
        sys.exit("\n".join(["These changes would break programs:", *problems]))
    PINS.write_text("".join(f"{name}{api[name]}\n" for name in sorted(api)), encoding="utf-8")
