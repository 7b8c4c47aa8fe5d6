"""The Jinja environment of chat templates: the dialect of `transformers`, with limits on time and on sizes."""

import json
import threading
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from time import thread_time
from typing import Any

from jinja2 import Template, ext, nodes, parser, sandbox, visitor

MOST_SECONDS = 10  # of the thread's own time, so that a busy machine fails no template
MOST_ITEMS = 1 << 24  # in a text or a list
MOST_BITS = 1 << 16  # in an integer

_rendering = threading.local()


def _checked(value: Any = None) -> Any:
    """Templates come through here at each turn of a loop, and with what each call, filter and operator gives."""
    if thread_time() > _rendering.deadline:
        raise sandbox.SecurityError(f"it runs for more than {MOST_SECONDS} seconds")
    if isinstance(value, str | list | tuple) and len(value) > MOST_ITEMS:
        raise sandbox.SecurityError(f"a text or a list of {len(value):,} items is too large")
    return value


class _AddChecks(visitor.NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        def check(value: nodes.Node | None) -> nodes.Node:
            return nodes.Filter(value, "_checked", [], [], None, None, lineno=node.lineno)

        node = super().generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(check(nodes.Name("messages", "load")), lineno=node.lineno))
        return check(node) if isinstance(node, nodes.Concat | nodes.Filter) else node


class _Generation(ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _is_too_large(operator: str, left: Any, right: Any) -> bool:
    if isinstance(left, int) and isinstance(right, int):
        return (left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()) > MOST_BITS
    sequence, times = (right, left) if isinstance(left, int) else (left, right)
    is_repeated = operator == "*" and isinstance(sequence, Sequence) and isinstance(times, int)
    return is_repeated and len(sequence) * times > MOST_ITEMS


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if _is_too_large(operator, left, right):
            raise sandbox.SecurityError(f"the result of {operator} is too large")
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _checked(super().call(context, function, *args, **kwargs))


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


_environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols])
_environment.filters.update(tojson=_to_json, _checked=_checked)
_environment.globals.update(strftime_now=lambda format: datetime.now().strftime(format))


@lru_cache(maxsize=16)
def _compiled(source: str) -> Template:
    tree = _AddChecks().visit(_environment.parse(source))
    return _environment.from_string(tree.set_environment(_environment))


def run(source: str, variables: dict[str, Any]) -> str:
    _rendering.deadline = thread_time() + MOST_SECONDS
    pieces, length = [], 0
    for piece in _compiled(source).generate(variables):
        pieces.append(piece)
        if (length := length + len(piece)) > MOST_ITEMS:
            raise sandbox.SecurityError(f"a text of more than {MOST_ITEMS:,} characters is too large")
    return "".join(pieces)
