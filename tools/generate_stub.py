"""Write `src/lamina/core/methods.pyi`, which shows editors and mypy the methods that `Tensor` gains at import.

Run it after adding or changing a method: `python tools/generate_stub.py`.
"""

from __future__ import annotations

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lamina.ops.registry import METHODS

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "lamina"
STUB = PACKAGE / "core" / "methods.pyi"

HEADER = '''\
# Written by tools/generate_stub.py. Change the functions, and run it again.

import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.memory.numpy_views import Array
from lamina.core.memory_formats import layout as Layout
from lamina.core.memory_formats import memory_format as MemoryFormat
from lamina.core.tensor import Operand, Tensor

class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor

class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor

class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor

class QR(NamedTuple):
    Q: Tensor
    R: Tensor

class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor

class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor

class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor

class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor

class TensorMethods:
    """The methods, properties and operators of `Tensor`."""

    __slots__ = ()
'''


def replacements() -> dict[str, str]:
    """How the stub spells the names that it cannot import from a floor above, or that its own methods hide."""
    spellings = {"T": "Self", "Generator": "Any"} | {name: f"builtins.{name}" for name in ("bool", "int", "float")}
    for path in sorted((PACKAGE / "ops").rglob("*.py")):
        spellings |= dict(re.findall(r"^(\w+): TypeAlias = (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE))
    return spellings


def annotation(text: str, spellings: dict[str, str]) -> str:
    """A function's annotation as the stub spells it."""
    while (respelled := re.sub(r"(?<![.\w])\w+", lambda name: spellings.get(name[0], name[0]), text)) != text:
        text = respelled
    return text.removesuffix(" | None") if text == "Any | None" else text


class Source(str):
    """Text that a signature prints without quotes."""

    __repr__ = str.__str__


def signature(name: str, function: Callable[..., Any], spellings: dict[str, str]) -> str:
    found = inspect.signature(function)
    first, *others = found.parameters.values()
    parameters = [first.replace(name="cls" if first.name == "cls" else "self", annotation=first.empty)]
    if name == "_make_subclass":  # a static method, whose first parameter is a class all the same
        parameters = [first.replace(annotation=Source("Any"))]
    parameters += [x.replace(annotation=Source(annotation(x.annotation, spellings))) for x in others]
    result = "Self" if name == "__new__" else annotation(found.return_annotation, spellings)
    return str(found.replace(parameters=parameters, return_annotation=Source(result)))


def body(function: Callable[..., Any]) -> str:
    """The docstring, wrapped again for its deeper indentation."""
    if not function.__doc__:
        return " ..."
    indent, text = " " * 8, inspect.cleandoc(function.__doc__)
    wrapper = textwrap.TextWrapper(120 - 3, indent, indent, break_on_hyphens=False)
    if "\n" not in text and len(text) <= 120 - len(indent) - 6:
        return f'\n{indent}"""{text}"""'
    return "\n" + "\n\n".join(map(wrapper.fill, f'"""{text}'.split("\n\n"))) + f'\n{indent}"""'


def definitions(name: str, member: Any, spellings: dict[str, str]) -> Iterator[str]:
    if isinstance(member, property):
        parts = [("property", member.fget), (f"{name}.setter", member.fset), (f"{name}.deleter", member.fdel)]
    elif isinstance(member, staticmethod | classmethod):
        parts = [("" if name in ("__new__", "__init_subclass__") else type(member).__name__, member.__func__)]
    else:
        parts = [("", member)]
    for decorator, function in parts:
        if function is not None:
            yield f"    @{decorator}\n" if decorator else ""
            yield f"    def {name}{signature(name, function, spellings)}:{body(function)}"
            yield "  # type: ignore[override]\n" if name in ("__eq__", "__ne__") else "\n"


def stub() -> str:
    """The stub before formatting, in an order that does not depend on that of imports."""
    spellings = replacements()
    members = sorted(METHODS.items(), key=lambda item: (item[0].startswith("_"), item[0]))
    return HEADER + "".join(part for name, member in members for part in definitions(name, member, spellings))


def is_current() -> bool:
    """Whether the stub on disk says what `stub` does, however it is formatted."""
    return ast.dump(ast.parse(STUB.read_text(encoding="utf-8"))) == ast.dump(ast.parse(stub()))


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", STUB], check=True)
