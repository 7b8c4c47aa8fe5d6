"""Chat templates: Jinja programs that come with a model, and so are run in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NoReturn

from lamina.models.extras import require

Messages = Sequence[Mapping[str, Any]]

_LONGEST_PRODUCT = 1 << 24


class TemplateError(ValueError):
    """A chat template is missing or damaged, or refuses the conversation."""


def render(template: str, messages: Messages, **variables: Any) -> str:
    """The text that a template makes of a conversation."""
    if not isinstance(messages, Sequence) or not all(isinstance(one, Mapping) and "role" in one for one in messages):
        raise TemplateError('messages must be a list such as [{"role": "user", "content": "Hello"}]')
    jinja = require("jinja2")
    try:
        return _compiled(template).render({"tools": None, "documents": None, **variables, "messages": messages})
    except TemplateError:
        raise
    except jinja.TemplateSyntaxError as error:
        raise TemplateError(f"the chat template is damaged at line {error.lineno}: {error.message}") from None
    except require("jinja2.sandbox").SecurityError as error:
        raise TemplateError(f"the chat template does what its sandbox forbids: {error}") from None
    except Exception as error:  # A template is a program, and can fail as any can.
        raise TemplateError(f"the chat template failed: {type(error).__name__}: {error}") from error


@lru_cache(maxsize=16)
def _compiled(template: str) -> Any:
    return _environment().from_string(template)


@cache
def _environment() -> Any:
    """The dialect that templates are written in, which is that of `transformers`."""
    require("jinja2")
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)

    class Sandbox(sandbox.ImmutableSandboxedEnvironment):
        intercepted_binops = frozenset(("*", "**"))

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            if _size_of_result(operator, left, right) > _LONGEST_PRODUCT:
                raise sandbox.SecurityError(f"the result of {operator} is too large")
            return super().call_binop(context, operator, left, right)

    environment = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols])
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda format: datetime.now().strftime(format))
    return environment


def _size_of_result(operator: str, left: Any, right: Any) -> int:
    if operator == "**":
        return left.bit_length() * right if isinstance(left, int) and isinstance(right, int) else 0
    sequence, times = (right, left) if isinstance(left, int) else (left, right)
    return len(sequence) * times if isinstance(sequence, Sequence) and isinstance(times, int) else 0


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(f"the chat template refuses this conversation: {message}")
