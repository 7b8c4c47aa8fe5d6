"""The zip container of a PyTorch file: uncompressed records in one folder, each aligned so that it can be mapped."""

from __future__ import annotations

import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.memory.pool import ALIGNMENT
from lamina.io.errors import FormatError

_FOLDER = "archive/"
_CHUNK_BYTES = 1 << 20

# A size, offset or count from these on goes in a zip64 field, and its ordinary field is all ones.
_SIZE_LIMIT = _SIZE_IS_ELSEWHERE = 0xFFFFFFFF
_COUNT_LIMIT = 0xFFFF
# Needs a reader of zip64; the checksum follows the data; not compressed; dated 1980, so that equal saves are equal.
_COMMON_FIELDS = struct.pack("<5H", 45, 8, zipfile.ZIP_STORED, 0, 33)

_MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# What `zipfile` raises for damage: a changed flag reads as encryption, or as a feature that it lacks.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, OSError, RuntimeError)


class _Entry(NamedTuple):
    name: bytes
    offset: int
    size: int
    checksum: int


def write_archive(file: IO[bytes], records: Mapping[str, Any]) -> None:
    """Write buffers of bytes under their names. Unlike `zipfile`, this never seeks and can stop at any moment."""
    entries, offset = [], 0
    for name, contents in records.items():
        entry, offset = _write_record(file, (_FOLDER + name).encode(), memoryview(contents), offset)
        entries.append(entry)
    directory = b"".join(map(_directory_entry, entries))
    file.write(directory + _ending(len(entries), len(directory), offset))


def _field(tag: int, contents: bytes) -> bytes:
    return struct.pack("<HH", tag, len(contents)) + contents


def _write_record(file: IO[bytes], name: bytes, contents: memoryview, offset: int) -> tuple[_Entry, int]:
    size, checksum = len(contents), 0
    is_large = size >= _SIZE_LIMIT
    extra = _field(1, bytes(16)) if is_large else b""
    extra += _field(0x4246, bytes(-(offset + 30 + len(name) + len(extra) + 4) % ALIGNMENT))
    sizes = [_SIZE_IS_ELSEWHERE if is_large else 0] * 2
    header = b"PK\3\4" + _COMMON_FIELDS + struct.pack("<3L2H", 0, *sizes, len(name), len(extra)) + name + extra
    file.write(header)
    for start in range(0, size, _CHUNK_BYTES):
        chunk = bytes(contents[start : start + _CHUNK_BYTES])  # the checksum holds even if another thread writes
        checksum = zlib.crc32(chunk, checksum)
        file.write(chunk)
    trailer = b"PK\7\10" + struct.pack("<L2Q" if is_large else "<3L", checksum, size, size)
    file.write(trailer)
    return _Entry(name, offset, size, checksum), offset + len(header) + size + len(trailer)


def _short(number: int) -> int:
    return number if number < _SIZE_LIMIT else _SIZE_IS_ELSEWHERE


def _directory_entry(entry: _Entry) -> bytes:
    name, offset, size, checksum = entry
    large = b"".join([struct.pack("<Q", number) for number in (size, size, offset) if number >= _SIZE_LIMIT])
    extra = _field(1, large) if large else b""
    fields = struct.pack("<3L2H10xL", checksum, _short(size), _short(size), len(name), len(extra), _short(offset))
    return b"PK\1\2\x2d\0" + _COMMON_FIELDS + fields + name + extra


def _ending(count: int, size: int, offset: int) -> bytes:
    """What tells a reader where the directory is."""
    ending = b"PK\5\6" + struct.pack("<4x2H2L2x", *[min(count, _COUNT_LIMIT)] * 2, _short(size), _short(offset))
    if count < _COUNT_LIMIT and max(size, offset) < _SIZE_LIMIT:
        return ending
    wide = b"PK\6\6" + struct.pack("<Q2H8x4Q", 44, 45, 45, count, count, size, offset)
    return wide + b"PK\6\7" + struct.pack("<4xQL", offset + size, 1) + ending


class Archive:
    """The records of an open file. Each is checked against its checksum as it is read."""

    def __init__(self, file: IO[bytes], *, has_folder: bool = True) -> None:
        self._file = file
        try:
            self._zip = zipfile.ZipFile(file)
        except _ZIP_ERRORS as error:
            raise FormatError("it is truncated or damaged: its list of records cannot be read") from error
        records = self._zip.infolist()
        self._records = {r.filename.partition("/")[2] if has_folder else r.filename: r for r in records}
        if methods := {record.compress_type for record in records} - _MOST_EXPANSION.keys():
            raise FormatError(f"it is damaged, or compressed by zip method {min(methods)}, which Lamina does not read")
        # Checked first, so that no record can ask for memory that the file could not fill.
        if sum(record.compress_size for record in records) > file.seek(0, os.SEEK_END) or any(
            record.file_size > record.compress_size * _MOST_EXPANSION[record.compress_type] for record in records
        ):
            raise FormatError("it is damaged: its records claim more bytes than it holds")
        if not any(record.CRC for record in records):  # PyTorch can be told to leave every checksum out
            for record in records:
                record.CRC = None  # type: ignore[assignment]

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def size_of(self, name: str) -> int:
        if name not in self._records:
            raise FormatError(f"it is damaged or not a PyTorch file: it has no record {name!r}")
        return self._records[name].file_size

    def offset_of(self, name: str) -> int | None:
        """Where a record's bytes lie in the file, unless it is compressed."""
        record = self._records[name]
        if record.compress_type != zipfile.ZIP_STORED:
            return None
        with self._opened(name):  # which checks the header that comes before the bytes
            self._file.seek(record.header_offset + 26)
            return record.header_offset + 30 + sum(struct.unpack("<2H", self._file.read(4)))

    def start(self, name: str, nbytes: int) -> bytes:
        with self._opened(name) as record:
            return record.read(nbytes)

    def read(self, name: str) -> bytes:
        return self.read_array(name).tobytes()

    def read_array(self, name: str) -> Array:
        contents = np.empty(self.size_of(name), np.uint8)
        self.read_into(name, contents)
        return contents

    def read_into(self, name: str, buffer: Any) -> None:
        """Fill a buffer of bytes that is as long as the record."""
        view = memoryview(buffer)
        with self._opened(name) as record:
            for start in range(0, len(view), _CHUNK_BYTES):
                view[start : start + _CHUNK_BYTES] = record.read(_CHUNK_BYTES)

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._zip.open(self._records[name]) as record:
                yield record
        except _ZIP_ERRORS as error:
            raise FormatError(f"it is damaged: the record {name!r} cannot be read ({error})") from error
