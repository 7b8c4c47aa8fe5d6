"""Reading the data of a fine-tuning: records of the usual kinds, or plain text."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lamina.io.text import read_lines
from lamina.train.finetuning.messages import Message, exchange, is_answer, is_blank, list_in, messages_in, text_in
from lamina.train.finetuning.record_files import DataError, json_values, parquet_values, table_values

Data: TypeAlias = str | os.PathLike[str] | Iterable[Any]

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".arrow", ".feather")
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_KINDS = '"messages", or "conversations", or "prompt" and "completion", or "instruction" and "output", or "text"'

# The keys of each part of a record. Of several, the first that it has counts.
_CONVERSATION = "messages", "conversations", "conversation"
_QUESTION, _ANSWER = ("prompt", "instruction"), ("completion", "output", "response")
_CONTEXT, _SYSTEM, _TOOLS = ("input", "context"), ("system", "system_prompt"), ("tools", "functions")
_SPOKEN = *_CONVERSATION, *_QUESTION, *_ANSWER, *_CONTEXT, *_SYSTEM, "history"
_KEYS = *_SPOKEN, *_TOOLS, "text"


class Record(NamedTuple):
    """A text, all of which is learned, or messages, of which the answers are. With neither, it is left out."""

    # Such as "facts.jsonl, line 3".
    place: str
    text: str = ""
    messages: Sequence[Message] = ()
    tools: Any = None
    # What comes between the messages if there is no chat template. None if they need one.
    separator: str | None = None
    # A file of plain text is cut into windows, where a long record would lose its end.
    is_document: bool = False
    # How many of its answers are empty, and so are not learned.
    empty: int = 0


def read_records(data: Data, encoding: str | None = None) -> list[Record]:
    """The records of a file, or of mappings such as a file's lines would hold."""
    if not isinstance(data, str | os.PathLike):
        if not (records := [_record(f"record {number}", each) for number, each in enumerate(data, 1)]):
            raise DataError("there are no records")
        return records
    path = Path(data).expanduser()
    name, suffix = "standard input" if str(path) == "-" else str(data), path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise DataError(f"Lamina cannot read {name}; save it as CSV, Parquet or JSON lines")
    if suffix in _PACKED_SUFFIXES:
        raise DataError(f"{name} is compressed; unpack it first")
    if suffix == ".parquet":
        values = parquet_values(path, _KEYS)
    elif (text := "".join(read_lines(path, encoding))).strip() == "":
        values = iter(())
    elif suffix in _JSON_SUFFIXES or _STARTS_AS_JSON.match(text):
        values = json_values(name, text)
    elif suffix in (".csv", ".tsv"):
        values = table_values(name, text, _KEYS)
    else:
        return [Record(name, text.lstrip("\n").rstrip(), is_document=True)]
    if not (records := [_record(place, value) for place, value in values]):
        raise DataError(f"{name} is empty")
    return records


def _record(place: str, fields: Any) -> Record:
    try:
        return fields if isinstance(fields, Record) else _parsed(place, fields)
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _from_pandas(value: Any) -> Any:
    """It has an array for a list, and NaN for an empty cell."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return None if isinstance(value, float) and math.isnan(value) else value


class _Fields(dict[str, Any]):
    """A record's fields, which remember which of them were used."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__({key: _from_pandas(value) for key, value in given.items()})
        self.used: set[str] = set()

    def filled(self, *keys: str) -> list[str]:
        """In a table that mixes kinds of records, each row has the others' columns too, as nulls."""
        return [key for key in keys if self.get(key) not in (None, "", [])]

    def use(self, *keys: str) -> str:
        """The first of some keys that has a value, or else that is there at all."""
        self.used.add(key := [*self.filled(*keys), *(key for key in keys if key in self), keys[0]][0])
        return key


def _parsed(place: str, given: Any) -> Record:
    if not isinstance(given, Mapping):
        raise DataError(f"a record is an object with {_KINDS}, not {given!r:.60}")
    fields, separator = _Fields(given), None
    if fields.filled(*_CONVERSATION):
        messages = messages_in(fields, fields.use(*_CONVERSATION))
    elif isinstance(fields.get("prompt"), list):
        messages = [each | {"weight": 0} for each in messages_in(fields, fields.use("prompt"))]
        key = fields.use(*_ANSWER)
        messages += exchange("", fields[key])[1:] if isinstance(fields.get(key), str) else messages_in(fields, key)
    elif _is_exchange(fields):
        messages, separator = _exchanges(fields)
    elif "text" in fields:
        _check_all_used(fields, [text := text_in(fields, "text")])
        return Record(place, text) if text.strip() else Record(place, empty=1)
    else:
        keys = ", ".join(json.dumps(key) for key in fields.filled(*fields))
        raise DataError(f"a record needs {_KINDS}; this has {keys or 'nothing':.200}")
    system = text_in(fields, fields.use(*_SYSTEM), is_optional=True)
    if system.strip() and {"role": "system", "content": system} not in messages:
        messages.insert(0, {"role": "system", "content": system})
    _check_all_used(fields, [message["content"] for message in messages])
    if not (answers := list(filter(is_answer, messages[1:]))):
        raise DataError("no message of the assistant follows another, so there is nothing to learn")
    for message in (empty := list(filter(is_blank, answers))):
        message["weight"] = 0
    tools = list_in(fields, fields.use(*_TOOLS), '{"type": "function", "function": {"name": "f"}}') or None
    return Record(place, "", messages if len(empty) < len(answers) else (), tools, separator, empty=len(empty))


def _is_exchange(fields: _Fields) -> bool:
    if fields.filled("completion", "instruction") or ("instruction" in fields and fields.filled(*_ANSWER)):
        return True
    return bool(fields.filled("prompt")) and bool(fields.filled(*_ANSWER) or not fields.filled("text"))


def _exchanges(fields: _Fields) -> tuple[list[Message], str]:
    """A question and its answer, after any that came before, and what joins them where there is no template."""
    is_prompt = fields.filled("completion") or not fields.filled("instruction")
    key = fields.use(*(_QUESTION if is_prompt else _QUESTION[::-1]))
    fields.used.update(_CONTEXT)
    asked = text_in(fields, key)
    contexts = [text_in(fields, each) for each in fields.filled(*_CONTEXT)]
    # A prompt may have been made from the other fields.
    parts = [asked, *(context for context in contexts if key != "prompt" or context not in asked)]
    if not (question := "\n\n".join(filter(str.strip, parts))):
        raise DataError(f'"{key}" is empty')
    answers = _ANSWER if key == "prompt" else (*_ANSWER[1:], _ANSWER[0])
    messages = [*_history(fields), *exchange(question, text_in(fields, fields.use(*answers)))]
    return messages, "" if key == "prompt" else "\n"


def _history(fields: _Fields) -> list[Message]:
    pairs = list_in(fields, fields.use("history"), '["a question", "its answer"]')
    if all(isinstance(pair, Mapping) for pair in pairs):
        return messages_in(fields, "history")
    for pair in pairs:
        if not isinstance(pair, list | tuple) or [type(text) for text in pair] != [str, str]:
            raise DataError(f'"history" should hold pairs of a question and its answer, but has {pair!r:.60}')
    return [message for pair in pairs for message in exchange(*pair)]


def _check_all_used(fields: _Fields, texts: list[str]) -> None:
    """A key of another kind of record may only repeat what this one says, as many published sets have it do."""
    said = [text.strip() for text in texts if text.strip()]
    for key in fields.filled(*(key for key in _SPOKEN if key not in fields.used)):
        value = fields[key]
        if not isinstance(value, str) or not any(
            value.strip() in text or (text in value and key == "prompt") for text in said
        ):
            used = " and ".join(f'"{name}"' for name in fields.filled(*sorted(fields.used)) or ["text"])
            raise DataError(f'"{key}" would not be learned, since it has no place in a record of {used}')
