"""The messages of a record, from the spellings of OpenAI and ShareGPT into the one that chat templates read."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from lamina.train.finetuning.record_files import DataError

Message: TypeAlias = dict[str, Any]

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {"function": "tool"}
_SHAREGPT_ROLES = {
    **_ROLES,
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")


def is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def is_blank(message: Message) -> bool:
    return not (message["content"].strip() or "tool_calls" in message)


def text_in(fields: Mapping[str, Any], key: str, is_optional: bool = False) -> str:
    """A field's text. Null, which is also a table's empty cell, is an empty one."""
    if key not in fields and not is_optional:
        raise DataError(f'"{key}" is missing')
    if not isinstance(value := fields.get(key), str | None):
        raise DataError(f'"{key}" should be a string, but is {value!r:.60}')
    return value or ""


def list_in(fields: Mapping[str, Any], key: str, example: str) -> list[Any]:
    """A field's list, which a table holds as text: JSON, or what pandas writes."""
    value = fields.get(key) or []
    for parse in json.loads, ast.literal_eval:
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip() or "[]")
    if not isinstance(value, list | tuple):
        raise DataError(f'"{key}" should be a list such as [{example}], but is {value!r:.60}')
    return list(value)


def exchange(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def messages_in(fields: Mapping[str, Any], key: str) -> list[Message]:
    messages = []
    for number, message in enumerate(list_in(fields, key, '{"role": "user", "content": "Hello"}'), 1):
        try:
            messages.append(_message(message, is_sharegpt=key.startswith("conversation")))
        except DataError as error:
            raise DataError(f"message {number}: {error}") from None
    return messages


def _message(given: Any, is_sharegpt: bool) -> Message:
    if not isinstance(given, Mapping):
        raise DataError(f'it should be an object with "role" and "content", but is {given!r:.60}')
    message = {key: value for key, value in given.items() if value is not None}
    by, said = ("from", "value") if "from" in message and "role" not in message else ("role", "content")
    roles = _SHAREGPT_ROLES if is_sharegpt or by == "from" else _ROLES
    if (speaker := text_in(message, by).strip().lower()) not in roles:
        raise DataError(f"the role {message[by]!r:.60} is none of {', '.join(roles)}")
    if message.get("weight", 1) not in (0, 1):
        raise DataError(f'"weight" should be 0 or 1, but is {message["weight"]!r:.60}')
    if speaker == "function_call":
        message["tool_calls"] = _sharegpt_calls(message.pop(said, None))
    if message.get("refusal") and not message.get(said):
        message[said] = message.pop("refusal")
    calls = _calls(message)
    if isinstance(parts := message.get(said), list):
        message[said] = "".join(_part(part, number) for number, part in enumerate(parts, 1))
    elif roles[speaker] == "tool" and isinstance(parts, Mapping | int | float):
        message[said] = json.dumps(parts, ensure_ascii=False)
    # Parquet has no null to tell from a missing key, and a message that has nothing else hides no text.
    is_bare = not message.keys() - {by, "weight", "name"}
    content = text_in(
        message, said, is_optional=bool(calls) or (roles[speaker] == "assistant" and (is_bare or said in given))
    )
    if reasonings := [
        text_in(message, key) for key in ("reasoning_content", "reasoning", "thinking") if message.get(key)
    ]:
        message["reasoning_content"] = reasonings[0]
    rest = {key: value for key, value in message.items() if key not in (by, said, "tool_calls", "function_call")}
    return {"role": roles[speaker], "content": content} | rest | ({"tool_calls": calls} if calls else {})


def _part(part: Any, number: int) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, Mapping) or part.get("type", "text") not in _TEXT_PARTS:
        raise DataError('Lamina lacks parts of "content" whose type is not "text"')
    if not isinstance(part.get("text"), str):
        raise DataError(f'part {number} of "content" has no "text": {part!r:.80}')
    return str(part["text"])


def _as_call(function: Any) -> dict[str, Any]:
    return {"type": "function", "function": function}


def _sharegpt_calls(value: Any) -> list[Any]:
    try:
        functions = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise DataError(f'a function_call should be JSON with "name" and "arguments", but is {value!r:.60}') from None
    return list(map(_as_call, functions if isinstance(functions, list) else [functions]))


def function_of(call: Any) -> Any:
    """The name and the arguments of a tool call, or the description of a tool, which may or may not be wrapped."""
    return call.get("function") or call if isinstance(call, Mapping) else call


def _calls(message: Message) -> list[Any]:
    calls = list_in(message, "tool_calls", '{"type": "function", "function": {"name": "f", "arguments": {}}}')
    calls += [_as_call(message["function_call"])] if message.get("function_call") else []
    for call in calls:
        if not isinstance(function := function_of(call), Mapping) or not function.get("name"):
            raise DataError(f'a tool call should have a "name" and "arguments", but is {call!r:.60}')
    return calls
