"""The values of GGUF's metadata, to and from bytes."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.io.errors import FormatError, truncated

UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY, UINT64, INT64 = range(4, 12)
_NUMBERS = {
    code: np.dtype(name)
    for code, name in enumerate(["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?", None, None, "<u8", "<i8", "<f8"])
    if name
}
_CODES = {dtype.name: code for code, dtype in _NUMBERS.items()}
_LENGTH = struct.Struct("<Q")

MOST_HEADER_BYTES = 1 << 28
MOST_VALUES = 1 << 22  # a vocabulary of 262,144 tokens, with scores, types and merges, has a third of this
MOST_NESTING = 8


class _Integer(int):
    """This and the next two are Python values that remember the type that they were read as."""

    code: int


class _Float(float):
    code: int


class _List(list[Any]):
    code: int  # of the elements


def _typed(kind: Any, value: Any, code: int) -> Any:
    typed = kind(value)
    typed.code = code
    return typed


class Cursor:
    """Reads a header from front to back. A count is held against the bytes that are left before anything is made."""

    def __init__(self, contents: mmap.mmap) -> None:
        self.contents, self.position = contents, 0
        self.values_left = MOST_VALUES
        self.subject = "its header"  # what is being read, for errors

    def require(self, nbytes: int) -> None:
        end = self.position + nbytes
        if end > len(self.contents):
            raise truncated(self.subject, end, len(self.contents))
        if end > MOST_HEADER_BYTES:
            raise FormatError(f"{self.subject} goes past the limit of {MOST_HEADER_BYTES:,} bytes for a header")

    def take(self, nbytes: int) -> bytes:
        self.require(nbytes)
        self.position += nbytes
        return self.contents[self.position - nbytes : self.position]

    def unsigned(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def name(self) -> str:
        spelled = self.take(self.unsigned(8))
        try:
            return spelled.decode()
        except UnicodeDecodeError:
            raise FormatError(f"it is damaged: the name {spelled[:64]!r} is not UTF-8") from None

    def value(self) -> Any:
        code = self.unsigned(4)
        [value] = self._values(code, 1, 0)
        if code in (UINT32, FLOAT32, BOOL, STRING, ARRAY):  # what plain values are written as
            return value
        return _typed(_Float if isinstance(value, float) else _Integer, value, code)

    def _values(self, code: int, count: int, depth: int) -> list[Any]:
        if code not in _NUMBERS and code not in (STRING, ARRAY):
            raise FormatError(f"it is damaged: {self.subject} has the unknown type {code}")
        self.require(count * (_NUMBERS[code].itemsize if code in _NUMBERS else _LENGTH.size))
        self.values_left -= count
        if self.values_left < 0:
            raise FormatError(f"{self.subject} goes past the limit of {MOST_VALUES:,} values in the metadata")
        if code == STRING:
            return self._strings(count)
        if code == ARRAY:
            return [self._array(depth + 1) for _ in range(count)]
        return np.frombuffer(self.take(count * _NUMBERS[code].itemsize), _NUMBERS[code]).tolist()

    def _array(self, depth: int) -> list[Any]:
        if depth > MOST_NESTING:
            raise FormatError(f"{self.subject} nests arrays past the limit of {MOST_NESTING} levels")
        code, count = self.unsigned(4), self.unsigned(8)
        return _typed(_List, self._values(code, count, depth), code)

    def _strings(self, count: int) -> list[str]:
        """The hot loop of a vocabulary. Some tokens are not UTF-8, and keep their bytes as surrogates."""
        contents, end, length_at = self.contents, self.position, _LENGTH.unpack_from
        limit = min(len(contents), MOST_HEADER_BYTES)
        strings = []
        for _ in range(count):
            start = end + 8
            end = start + length_at(contents, end)[0] if start <= limit else start
            if end > limit:
                self.require(end - self.position)
            strings.append(contents[start:end].decode("utf-8", "surrogateescape"))
        self.position = end
        return strings


def encode_string(text: str) -> bytes:
    spelled = text.encode("utf-8", "surrogateescape")
    return _LENGTH.pack(len(spelled)) + spelled


def encode_entry(key: str, value: Any) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"the keys of GGUF metadata are strings, not {key!r}")
    code = _code_for(key, [value], (UINT32, INT32, INT64, UINT64))
    return encode_string(key) + struct.pack("<I", code) + _encode(key, [value], code, 0)


def count_values(value: Any) -> int:
    """What a value counts towards `MOST_VALUES`."""
    if not _is_array(value):
        return 1
    return 1 + (sum(map(count_values, value)) if len(value) and _is_array(value[0]) else len(value))


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _code_for(key: str, values: Sequence[Any], integer_codes: Sequence[int]) -> int:
    """The one type of all `values`. Plain integers get the first of `integer_codes` that holds them."""
    kinds = set(map(type, values))
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return STRING
    if kinds and all(map(_is_array, values)):
        return ARRAY
    if len(kinds) == 1:
        first = values[0]
        if isinstance(first, np.generic | np.ndarray) and first.dtype.name in _CODES:
            return _CODES[first.dtype.name]
        if isinstance(first, _Integer | _Float) and all(value.code == first.code for value in values):
            return first.code
        if isinstance(first, bool):
            return BOOL
    if bool not in kinds and all(issubclass(kind, int | np.integer) for kind in kinds):
        low, high = min(values, default=0), max(values, default=0)
        for code in integer_codes:
            if np.iinfo(_NUMBERS[code]).min <= low and high <= np.iinfo(_NUMBERS[code]).max:
                return code
        raise OverflowError(f"{key}: GGUF has no type for integers from {low} to {high}")
    if bool not in kinds and all(issubclass(kind, int | float | np.integer | np.floating) for kind in kinds):
        return FLOAT32
    raise TypeError(f"{key}: GGUF has no type for {' mixed with '.join(sorted(kind.__name__ for kind in kinds))}")


def _encode(key: str, values: Any, code: int, depth: int) -> bytes:
    if code == STRING:
        return b"".join(map(encode_string, values))
    if code == ARRAY:
        return b"".join([_encode_array(key, array, depth + 1) for array in values])
    try:
        with np.errstate(over="raise"):
            return np.asarray(values, _NUMBERS[code]).tobytes()
    except (FloatingPointError, OverflowError):
        raise OverflowError(f"{key}: a value is too large for {_NUMBERS[code].name}") from None


def _encode_array(key: str, array: Any, depth: int) -> bytes:
    if depth > MOST_NESTING:
        raise ValueError(f"{key}: arrays are nested past the limit of {MOST_NESTING} levels")
    if isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.name in _CODES:
        code = _CODES[array.dtype.name]
    elif isinstance(array, _List) and not array:
        code = array.code
    else:
        # llama.cpp wants its lists of integers signed.
        code = _code_for(key, array, (INT32, UINT32, INT64, UINT64))
        # A list that was read may have been given values of another kind since.
        if isinstance(array, _List) and _family(array.code) == _family(code):
            code = array.code
    return struct.pack("<IQ", code, len(array)) + _encode(key, array, code, depth)


def _family(code: int) -> object:
    return _NUMBERS[code].kind.replace("u", "i") if code in _NUMBERS else code
