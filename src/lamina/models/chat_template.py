"""Chat templates: Jinja programs that come with a model, and so are run in a sandbox."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from lamina.models.extras import require

Messages = Sequence[Mapping[str, Any]]


class TemplateError(ValueError):
    """A chat template is missing or damaged, or refuses the conversation."""


def render(template: str, messages: Messages, **variables: Any) -> str:
    """The text that a template makes of a conversation."""
    if not isinstance(messages, Sequence) or not all(isinstance(one, Mapping) and "role" in one for one in messages):
        raise TemplateError('messages must be a list such as [{"role": "user", "content": "Hello"}]')
    jinja = require("jinja2")
    from lamina.models import template_sandbox

    defaults = {"tools": None, "documents": None, "raise_exception": _refuse}
    try:
        return template_sandbox.run(template, {**defaults, **variables, "messages": messages})
    except TemplateError:
        raise
    except jinja.TemplateSyntaxError as error:
        raise TemplateError(f"the chat template is damaged at line {error.lineno}: {error.message}") from None
    except require("jinja2.sandbox").SecurityError as error:
        raise TemplateError(f"the chat template does what its sandbox forbids: {error}") from None
    except Exception as error:  # A template is a program, and can fail as any can.
        raise TemplateError(f"the chat template failed: {type(error).__name__}: {error}") from error


def _refuse(message: str) -> NoReturn:
    raise TemplateError(f"the chat template refuses this conversation: {message}")
