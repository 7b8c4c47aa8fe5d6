"""How much time and memory a chat template may take. What can be far larger than its operands is refused beforehand."""

import re
from collections.abc import Mapping, Sequence
from time import thread_time
from typing import Any, TypeVar

from jinja2.sandbox import SecurityError

MOST_SECONDS = 10  # of the thread's own time, so that a busy machine fails no template
MOST_ITEMS = 1 << 24  # in a text, or in a list with all that it holds
MOST_ITEMS_IN_ALL = 1 << 30  # in all the values that one run makes
MOST_BITS = 1 << 16  # in an integer

T = TypeVar("T")

_TEXTS, _LISTS = (str, bytes), (list, tuple)
_BYTES_OF_A_POINTER = 8
_FIELD = re.compile(r"%(?:\([^()]*\))?[-+ #^_.*\d]*|\{[^{}]*\{?")


def check_size(items: int) -> None:
    if items > MOST_ITEMS:
        raise SecurityError(f"a text or a list of {items:,} items is too large")


class Budget:
    """That of one run of a template with these variables."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._deadline, self._items_left = thread_time() + MOST_SECONDS, MOST_ITEMS_IN_ALL
        self._sizes_of_inputs: dict[int, int] = {}
        for value in variables.values():
            self.size(value, is_input=True)

    def size(self, value: Any, is_input: bool = False) -> int:
        """About the length of a value when it is written out."""
        if isinstance(value, _TEXTS):
            return len(value)
        if not isinstance(value, (dict, *_LISTS)):
            return value.bit_length() // 3 if isinstance(value, int) else 0
        if (size := self._sizes_of_inputs.get(id(value))) is None:
            size = 0
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                if (size := size + 1 + self.size(item, is_input)) > MOST_ITEMS:
                    break
            if is_input:
                self._sizes_of_inputs[id(value)] = size
        return size

    def checked(self, value: T) -> T:
        """Account for a value that the template has made."""
        if thread_time() > self._deadline:
            raise SecurityError(f"it runs for more than {MOST_SECONDS} seconds")
        check_size(self.size(value))
        if isinstance(value, str | bytes | list | tuple):
            self._items_left -= len(value) * (1 if isinstance(value, _TEXTS) else _BYTES_OF_A_POINTER)
        if self._items_left < 0:
            raise SecurityError(f"its values, of more than {MOST_ITEMS_IN_ALL:,} items in all, are too large")
        return value

    def check_operator(self, operator: str, left: Any, right: Any) -> None:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > MOST_BITS:
                raise SecurityError(f"the result of {operator} is too large")
        elif operator == "%":
            self.check_call("format", left, right if isinstance(right, tuple) else [right])
        elif operator == "*":
            repeated, times = (right, left) if isinstance(left, int) else (left, right)
            check_size(self.size(repeated) * times if isinstance(times, int) else 0)

    def check_call(self, name: str, subject: Any, arguments: Sequence[Any]) -> None:
        """Refuse a filter or a method that pads its subject, or repeats an argument, past the limit."""
        check_size(longest := self.size(arguments))
        widest = max([longest, *(abs(each) for each in arguments if isinstance(each, int))])
        text = subject.decode("latin-1") if isinstance(subject, bytes) else subject
        match name:
            case "center" | "ljust" | "rjust" | "zfill" | "to_bytes" | "batch" | "slice" | "round":
                check_size(widest * max([1, *map(self.size, arguments[1:])]))
            case "expandtabs" | "indent":
                check_size(widest * (1 + len(re.findall(r"[^\S ]", str(text)))))
            case "translate" | "wordwrap" | "urlize":
                check_size(longest * len(str(text)))
            case "replace" if len(arguments) > 1:
                old, new = (each.decode("latin-1") if isinstance(each, bytes) else str(each) for each in arguments[:2])
                check_size(len(new) * str(text).count(old))
            case "join":  # the method is called on the separator, and the filter on the items
                separator, items = (subject, arguments[0]) if isinstance(subject, _TEXTS) else (arguments, subject)
                check_size(self.size(separator) * len(items))
            case "format" | "format_map" | "strftime" if isinstance(text, str):
                fields = _FIELD.findall(text)
                is_given_widths = any(field.endswith("{") or "*" in field for field in fields)
                given = re.findall(r"\d+", str(arguments)) if is_given_widths else []
                widths = [int(digits[:20]) for digits in [*re.findall(r"\d+", " ".join(fields)), *given]]
                check_size(len(fields) * max([0, *map(self.size, arguments), *widths]))
