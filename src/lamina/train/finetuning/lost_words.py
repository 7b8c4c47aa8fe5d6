"""Checking that neither the chat template nor the tokenizer drops a word of a record."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lamina.models.tokenizers.tokenizer import Tokenizer
from lamina.train.finetuning.messages import Message, function_of

# Marks count by themselves, so that an answer such as "+" or an emoji is checked too. JSON escapes two of them.
_WORD = re.compile(r'\w+|[^\w\s"\\]')
_THINK_TAG = re.compile("</?think>")


def end_of_words(said: str, text: str, start: int, what: str) -> int:
    """Where the last word of `said` ends in `text`, which must have them all in order from `start` on."""
    if (at := text.find(said := said.strip(), start)) >= 0:
        return at + len(said)
    for word in _WORD.findall(_THINK_TAG.sub(" ", said)):
        for spelling in word, json.dumps(word)[1:-1]:
            if (at := text.find(spelling, start)) >= 0:
                start = at + len(spelling)
                break
        else:
            raise ValueError(f"the chat template leaves out {what}: {word!r:.40} does not reach the model")
    return start


def _strings(value: Any) -> Iterator[str]:
    """The keys and the values of arguments, but for those that JSON and Python spell differently."""
    if isinstance(value, Mapping | list | tuple):
        for part in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _strings(part)
    elif type(value) in (str, int):
        yield str(value)


def end_of_calls(message: Message, text: str, start: int, what: str) -> int:
    """The same for a message's tool calls, whose parts a template may write in any order."""
    said = []
    for function in map(function_of, message.get("tool_calls", ())):
        arguments = function.get("arguments", function.get("parameters"))
        with suppress(ValueError, TypeError):
            arguments = json.loads(arguments)
        said += [str(function["name"]), *_strings(arguments)]
    return max((end_of_words(each, text, start, f"a tool call in {what}") for each in said), default=start)


def check_context(messages: Sequence[tuple[int, Message]], prompt: str, start: int) -> None:
    """For some numbered messages before an answer. A template may move a system prompt, and drop past reasoning."""
    for number, message in messages:
        what, content = f"message {number} ({message['role']})", message["content"]
        if message["role"] in ("system", "developer"):
            end_of_words(re.sub(r"/(no_)?think\b", "", content), prompt, 0, what)  # these switch reasoning on and off
            continue
        end_of_calls(message, prompt, start, what)
        content = content.rpartition("</think>")[2] if message["role"] == "assistant" else content
        start = end_of_words(content, prompt, start, what)


def check_tools(tools: Any, prompt: str) -> None:
    for tool in map(function_of, tools or ()):
        for said in (tool.get("name"), tool.get("description")) if isinstance(tool, Mapping) else [tool]:
            end_of_words(str(said or ""), prompt, 0, 'the record\'s "tools"')


def check_tokens(tokenizer: Tokenizer, text: str, ids: Sequence[int]) -> None:
    """A vocabulary without bytes drops the characters that it lacks, or gives them the unknown token."""
    if text in (decoded := tokenizer.decode(ids)):
        return

    def folded(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold()

    kept, start = "".join(folded(decoded).split()), 0
    for word in _WORD.findall(folded(text)):
        if (start := kept.find(word, start)) < 0:
            raise ValueError(f"the tokenizer has no tokens for {word!r:.40}")
        start += len(word)
