"""The Jinja environment of chat templates: the dialect of `transformers`, with limits on time and on sizes."""

import json
import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import lru_cache, wraps
from inspect import unwrap
from types import BuiltinMethodType, FunctionType, GeneratorType
from typing import Any

from jinja2 import Template, compiler, ext, nodes, parser, sandbox, utils, visitor

from lamina.models.tokenizers.template_limits import Budget, check_size


class _Rendering(threading.local):
    budget: Budget


_rendering = _Rendering()


def _checked(value: Any = None) -> Any:
    """Templates come through here at each turn of a loop, and with each value that they make."""
    return _rendering.budget.checked(value)


class _Pieces(list[str]):
    """What a template, a macro or a block has written so far."""

    length = 0

    def append(self, piece: str) -> None:
        self.length += len(piece)
        check_size(self.length)
        super().append(piece)

    def extend(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            self.append(piece)


def _joined(pieces: Iterable[str]) -> str:
    written = _Pieces()
    written.extend(pieces)
    return _checked("".join(written))


class _CodeGenerator(compiler.CodeGenerator):
    def buffer(self, frame: compiler.Frame) -> None:
        frame.buffer = self.temporary_identifier()
        self.writeline(f"{frame.buffer} = environment.pieces()")


class _AddChecks(visitor.NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        def filtered(value: nodes.Node, name: str = "_checked") -> nodes.Node:
            return nodes.Filter(value, name, [], [], None, None, lineno=node.lineno)

        match node := super().generic_visit(node, *args, **kwargs):
            case nodes.For():  # any variable will do, and a constant would be checked only while compiling
                check = filtered(nodes.Name("add_generation_prompt", "load"))
                node.body.insert(0, nodes.ExprStmt(check, lineno=node.lineno))
            case nodes.Concat():
                return filtered(filtered(nodes.List(node.nodes)), "join")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return filtered(node)
        return node


class _Generation(ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(utils.Namespace):
    def __repr__(self) -> str:
        """Without its attributes, which change and so cannot be measured."""
        return "<Namespace>"


def _limited(name: str, filter: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(filter, "jinja_pass_arg"))  # Jinja then passes its own state before the subject

    @wraps(filter)
    def limited(*args: Any, **kwargs: Any) -> Any:
        subject, *arguments = args[first:]
        if name == "join":
            subject = _checked(list(subject))
        _rendering.budget.check_call(name, subject, _in_order(arguments, kwargs))
        result = _checked(filter(*args[:first], subject, *arguments, **kwargs))
        return (_checked(item) for item in result) if isinstance(result, GeneratorType) else result

    return limited


def _in_order(args: Iterable[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A call's arguments, with `old` before `new`, and without the variables that Jinja passes along."""
    names = sorted((name for name in kwargs if name not in ("_loop_vars", "_block_vars")), reverse=True)
    return [*args, *map(kwargs.get, names)]


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))
    code_generator_class, pieces, concat = _CodeGenerator, _Pieces, staticmethod(_joined)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        _rendering.budget.check_operator(operator, left, right)
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = unwrap(function) if isinstance(function, FunctionType) else function  # Jinja wraps `str.format`
        name, subject = (method.__name__, method.__self__) if isinstance(method, BuiltinMethodType) else ("", None)
        args = tuple(map(list, args)) if name == "join" else args
        _rendering.budget.check_call(name, subject, _in_order(args, kwargs))
        return _checked(super().call(context, function, *args, **kwargs))


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    check_size(indent if isinstance(indent, int) else 0)
    return _joined(json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, **options).iterencode(value))


def _now(format: str) -> str:
    _rendering.budget.check_call("strftime", format, [])
    return datetime.now().strftime(format)


_environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols])
_filters = _environment.filters | {"tojson": _to_json}
_environment.filters = {name: _limited(name, filter) for name, filter in _filters.items()} | {"_checked": _checked}
_environment.globals.update(strftime_now=_now, namespace=_Namespace)
del _environment.globals["lipsum"]  # random text of any length


@lru_cache(maxsize=16)
def _compiled(source: str) -> Template:
    tree = _AddChecks().visit(_environment.parse(source))
    return _environment.from_string(tree.set_environment(_environment))


def run(source: str, variables: dict[str, Any]) -> str:
    _rendering.budget = Budget(variables)
    return _joined(_compiled(source).generate(variables))
