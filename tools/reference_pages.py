"""The API reference that build_manual.py adds to the manual: a page of docstrings for each public module.

It looks at the imported objects. A reader of the source misses a third of the functions, since their in-place forms,
aliases and methods are made at import.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from public_api import INTERNAL_MEMBERS, MODULES, SECTIONS, exports, modules_of

import lamina

TENSOR = "lamina.Tensor"
_CODE = re.compile(r"(`[^`]+`|^ {4}.*$)", re.MULTILINE)


class Source(str):
    """Text that a signature prints without quotes."""

    __repr__ = str.__str__


def prose(obj: Any) -> str:
    """A docstring as Markdown. Outside its code, a star or a bracket means itself."""
    parts = _CODE.split(inspect.cleandoc(obj.__doc__ or ""))
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def _annotation(annotation: Any) -> Any:
    return Source(annotation) if isinstance(annotation, str) else annotation


def _parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    default = parameter.default
    if " at 0x" in repr(default):
        default = Source(getattr(default, "__name__", "..."))
    return parameter.replace(annotation=_annotation(parameter.annotation), default=default)


def call(name: str, obj: Any, *, is_bound: bool = False) -> str:
    """A block of code that shows how to call something."""
    try:
        signature = inspect.signature(obj)
    except ValueError:  # a class that is built as one of Python's own is
        return ""
    parameters = [_parameter(x) for x in signature.parameters.values()][is_bound:]
    result = signature.empty if inspect.isclass(obj) else _annotation(signature.return_annotation)
    text = f"{name}{signature.replace(parameters=parameters, return_annotation=result)}"
    for parameter in sorted(map(str, parameters), key=len, reverse=True):  # lines break only between them
        text = text.replace(parameter, parameter.replace(" ", "\0"))
    text = textwrap.fill(text, 88, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "```python\n" + text.replace("\0", " ") + "\n```"


@cache
def _homes() -> dict[int, tuple[str, str]]:
    """For each exported object, the first module that has it, and its name there."""
    found = [(module, name, obj) for module in MODULES for name, obj in exports(module).items()]
    return {id(obj): (module, name) for module, name, obj in reversed(found)}


def _link(cls: type) -> str:
    module, name = _homes()[id(cls)]
    return f"[`{name}`]({module}.md#{name})"


def members(cls: type) -> dict[str, Any]:
    """What a class and its internal bases document. An exported base has an entry of its own."""
    shown = {x for base in cls.__mro__[1:] if id(base) in _homes() for x in base.__mro__}
    own = [base for base in reversed(cls.__mro__) if base not in shown and base.__module__.startswith("lamina.")]
    found = {name: member for base in own for name, member in vars(base).items() if not name.startswith("_")}
    public = {name: found[name] for name in sorted(found.keys() - INTERNAL_MEMBERS.get(cls.__name__, "").split())}
    return {name: x for name, x in public.items() if (hasattr(x, "__get__") or callable(x)) and x.__doc__}


def _member(name: str, member: Any) -> str:
    if isinstance(member, property | cached_property) or inspect.isdatadescriptor(member):
        return f"`{name}`: {prose(member)}"
    function = getattr(member, "__func__", member)
    return f"{call(name, function, is_bound=not isinstance(member, staticmethod))}\n\n{prose(function)}"


def entry(name: str, obj: Any) -> Iterator[str]:
    yield f"## `{name}` {{ #{name} }}"
    yield call(name, obj)
    yield prose(obj)
    if obj is lamina.Tensor:
        yield f"Its methods have [a page of their own]({TENSOR}.md)."
    elif inspect.isclass(obj):
        if base := next((x for x in obj.__mro__[1:] if id(x) in _homes()), None):
            yield f"A subclass of {_link(base)}."
        if inside := [_member(*item) for item in members(obj).items()]:
            yield from ['<div class="members" markdown>', *inside, "</div>"]


def module_page(module: str) -> Iterator[str]:
    found = exports(module)
    yield f"# {module}"
    yield prose(resolve_name(module))
    if inner := [f"[`{x}`]({x}.md)" for x in MODULES if x.rpartition(".")[0] == module]:
        yield f"Modules: {', '.join(inner)}."
    if values := [f"`{name}`" for name, x in found.items() if not callable(x) and not inspect.ismodule(x)]:
        yield f"Values: {', '.join(values)}."
    for name, obj in found.items():
        if callable(obj):
            yield from entry(name, obj)


def tensor_page() -> Iterator[str]:
    yield f"# {TENSOR}"
    yield prose(lamina.Tensor)
    yield "Where a method's text speaks of `input`, that is the tensor itself."
    for name, member in members(lamina.Tensor).items():
        yield from [f"## `{name}` {{ #{name} }}", _member(name, member)]


def navigation() -> list[dict[str, list[str]]]:
    sections = {section: modules_of(section) for section in SECTIONS}
    sections["Tensors"].insert(1, TENSOR)
    return [{section: [f"api/{name}.md" for name in names]} for section, names in sections.items()]


def write(docs: Path) -> None:
    (docs / "api").mkdir()
    pages = {module: module_page(module) for module in MODULES} | {TENSOR: tensor_page()}
    for name, parts in pages.items():
        (docs / f"api/{name}.md").write_text("\n\n".join(filter(None, parts)), encoding="utf-8")
