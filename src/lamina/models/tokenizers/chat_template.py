"""Chat templates: Jinja programs that come with a model, and so are run in a sandbox."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from lamina.base.extras import require

Messages = Sequence[Mapping[str, Any]]

_SAMPLE_ARGUMENTS = '{"an argument": "to look for"}'


class TemplateError(ValueError):
    """A chat template is missing or damaged, or refuses the conversation."""


def checked_messages(messages: Messages) -> Messages:
    if not isinstance(messages, Sequence) or not all(isinstance(one, Mapping) and "role" in one for one in messages):
        raise TemplateError('messages must be a list such as [{"role": "user", "content": "Hello"}]')
    return messages


def render(template: str, messages: Messages, **variables: Any) -> str:
    """The text that a template makes of a conversation."""
    checked_messages(messages)
    jinja = require("jinja2", "models")
    from lamina.models.tokenizers import template_sandbox

    defaults = {"tools": None, "documents": None, "raise_exception": _refuse}
    try:
        return template_sandbox.run(template, {**defaults, **variables, "messages": messages})
    except TemplateError:
        raise
    except jinja.TemplateSyntaxError as error:
        raise TemplateError(f"the chat template is damaged at line {error.lineno}: {error.message}") from None
    except require("jinja2.sandbox", "models").SecurityError as error:
        raise TemplateError(f"the chat template does what its sandbox forbids: {error}") from None
    except Exception as error:  # A template is a program, and can fail as any can.
        raise TemplateError(f"the chat template failed: {type(error).__name__}: {error}") from error


def _refuse(message: str) -> NoReturn:
    raise TemplateError(f"the chat template refuses this conversation: {message}")


def with_fitting_arguments(template: str, messages: Messages, variables: Mapping[str, Any]) -> Messages:
    """Parse the `arguments` of tool calls that are strings of JSON, unless the template writes those as they are.

    Most templates apply `tojson` to the arguments, which would encode a string again, or go through their items.
    """
    sample = _with_arguments(messages, lambda _: _SAMPLE_ARGUMENTS)
    with suppress(TemplateError):
        if sample == list(messages) or _SAMPLE_ARGUMENTS in render(template, sample, **variables):
            return messages
    return _with_arguments(messages, _parsed)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments.strip() or "{}")
    except json.JSONDecodeError:  # such as code for an interpreter
        return arguments


def _with_arguments(messages: Messages, change: Callable[[str], Any]) -> Messages:
    """A copy in which the arguments that are strings are changed."""

    def changed(call: Any) -> Any:
        match call:
            case {"function": Mapping() as function}:
                return {**call, "function": changed(function)}
            case {"arguments": str(arguments)}:
                return {**call, "arguments": change(arguments)}
            case {"tool_calls": list(calls)}:
                return {**call, "tool_calls": list(map(changed, calls))}
        return call

    return list(map(changed, messages))
