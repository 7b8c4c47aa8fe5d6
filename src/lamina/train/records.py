"""Reading the data of a fine-tuning: records in JSON, or plain text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from lamina.io.text import read_lines

Data: TypeAlias = str | os.PathLike[str] | Iterable[Any]
Message: TypeAlias = dict[str, Any]

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".arrow")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
# What may lie between records: an array's punctuation, too.
_BETWEEN = re.compile(r"[\s,\[\]\x1a\x1e]*")
_KINDS = '"messages", or "prompt" and "completion", or "instruction" and "output", or "text"'


class DataError(ValueError):
    """Data cannot be learned from. The message names the place."""


class Record(NamedTuple):
    """A text, all of which is learned, or messages, of which the answers are."""

    # Such as "facts.jsonl, line 3".
    place: str
    text: str = ""
    messages: Sequence[Message] = ()
    tools: Any = None
    # What comes between the messages if there is no chat template. None if they need one.
    separator: str | None = None
    # A file of plain text is cut into windows, where a long record would lose its end.
    is_document: bool = False


def read_records(data: Data, encoding: str | None = None) -> list[Record]:
    """The records of a file, or of mappings such as a file's lines would hold."""
    if not isinstance(data, str | os.PathLike):
        if not (records := [_record(f"record {number}", each) for number, each in enumerate(data, 1)]):
            raise DataError("there are no records")
        return records
    path = Path(data).expanduser()
    name = "standard input" if str(path) == "-" else str(data)
    if path.suffix.lower() in _TABLE_SUFFIXES:
        raise DataError(f"{name} is a table; write its rows as JSON lines, each with {_KINDS}")
    text = "".join(read_lines(path, encoding))
    if path.suffix.lower() in _JSON_SUFFIXES or _STARTS_AS_JSON.match(text):
        records = [_record(place, value) for place, value in _json_values(name, text)]
    else:
        records = [Record(name, text.lstrip("\n").rstrip(), is_document=True)] if text.strip() else []
    if not records:
        raise DataError(f"{name} is empty")
    return records


def _json_values(name: str, text: str) -> Iterator[tuple[str, Any]]:
    """Each value and where it starts, whether it has a line to itself, spans several, or is an item of an array."""
    decoder, line, previous, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        line, previous = line + text.count("\n", previous, start), start
        place = f"{name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"{'' if error.lineno == line else f'line {error.lineno}, '}column {error.colno}"
            raise DataError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None
        except (RecursionError, ValueError):
            raise DataError(f"{place}: the JSON is nested too deeply, or has too long a number") from None
        yield place, value


def _record(place: str, fields: Any) -> Record:
    try:
        return fields if isinstance(fields, Record) else _parsed(place, fields)
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _parsed(place: str, given: Any) -> Record:
    if not isinstance(given, Mapping):
        raise DataError(f"a record is an object with {_KINDS}, not {given!r:.60}")
    fields = {key: value for key, value in given.items() if value is not None}  # a table's empty cells
    if "messages" in fields:
        messages, separator = _messages(fields, "messages"), None
    elif isinstance(fields.get("prompt"), list):
        prompt = [each | {"weight": 0} for each in _messages(fields, "prompt")]
        messages, separator = prompt + _messages(fields, "completion"), None
    elif "completion" in fields or ("prompt" in fields and "text" not in fields):
        messages, separator = _exchange(_text(fields, "prompt"), _text(fields, "completion")), ""
    elif "instruction" in fields:
        question = [_text(fields, "instruction"), _text(fields, "input", "")]
        messages, separator = _exchange("\n\n".join(filter(None, question)), _text(fields, "output")), "\n"
    elif "text" in given:
        return Record(place, _text(fields, "text"))
    else:
        raise DataError(f"a record needs {_KINDS}; this has {', '.join(map(json.dumps, fields)) or 'nothing':.200}")
    if system := _text(fields, "system", ""):
        messages.insert(0, {"role": "system", "content": system})
    if not any(map(is_answer, messages[1:])):
        raise DataError("no message of the assistant follows another, so there is nothing to learn")
    return Record(place, "", messages, fields.get("tools"), separator)


def is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def _exchange(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _text(fields: Mapping[str, Any], key: str, default: str | None = None) -> str:
    """A field's text, which may be blank only if the field is optional."""
    if (value := fields.get(key, default)) is None:
        raise DataError(f'"{key}" is missing')
    if not isinstance(value, str):
        raise DataError(f'"{key}" should be a string, but is {value!r:.60}')
    if default is None and not value.strip():
        raise DataError(f'"{key}" is empty')
    return value


def _messages(fields: Mapping[str, Any], key: str) -> list[Message]:
    if not isinstance(listed := fields.get(key), list):
        raise DataError(f'"{key}" should be a list such as [{{"role": "user", "content": "Hello"}}]')
    messages = []
    for number, message in enumerate(listed, 1):
        try:
            messages.append(_message(message))
        except DataError as error:
            raise DataError(f"message {number}: {error}") from None
    return messages


def _message(given: Any) -> Message:
    if not isinstance(given, Mapping):
        raise DataError(f'it should be an object with "role" and "content", but is {given!r:.60}')
    message = {key: value for key, value in given.items() if value is not None}
    if (role := _text(message, "role").lower()) not in _ROLES:
        raise DataError(f"the role {message['role']!r:.60} is none of {', '.join(_ROLES)}")
    if message.get("weight", 1) not in (0, 1):
        raise DataError(f'"weight" should be 0 or 1, but is {message["weight"]!r:.60}')
    if isinstance(parts := message.get("content"), list):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in parts):
            raise DataError('Lamina lacks parts of "content" whose type is not "text"')
        message["content"] = "".join(_text(part, "text", "") for part in parts)
    may_be_blank = "tool_calls" in message or (role != "assistant" and "content" in message)
    return message | {"role": role, "content": _text(message, "content", "" if may_be_blank else None)}
