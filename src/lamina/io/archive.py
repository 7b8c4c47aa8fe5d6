"""The zip container of a PyTorch file: uncompressed records in one folder, each aligned so that it can be mapped."""

from __future__ import annotations

import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from lamina.core.pool import ALIGNMENT
from lamina.io.errors import FormatError

_FOLDER = "archive/"
_CHUNK_BYTES = 1 << 20

# A size, offset or count from these on goes in a zip64 field, and its ordinary field is all ones.
_SIZE_LIMIT = _SIZE_IS_ELSEWHERE = 0xFFFFFFFF
_COUNT_LIMIT = 0xFFFF
# Needs a reader of zip64; the checksum follows the data; not compressed; dated 1980, so that equal saves are equal.
_COMMON_FIELDS = struct.pack("<5H", 45, 8, zipfile.ZIP_STORED, 0, 33)

_MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"l\xfc\x9cF\xf9 j\xa8P\x19": "it is in the format of PyTorch before 1.6; load and save it with a recent PyTorch",
}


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


def _check_start(file: IO[bytes]) -> None:
    position = file.tell()
    start = file.read(64)
    file.seek(position)
    if not start.startswith(b"PK\3\4"):
        known = [problem for mark, problem in _OTHER_FORMATS.items() if mark in start]
        raise FormatError(known[0] if known else f"it is not a PyTorch file, and begins with {start[:16]!r}")


class Archive:
    """The records of an open file. Each is checked against its checksum as it is read."""

    def __init__(self, file: IO[bytes]) -> None:
        _check_start(file)
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise FormatError("it is truncated or damaged: its list of records cannot be read") from error
        records = self._zip.infolist()
        self._records = {record.filename.partition("/")[2]: record for record in records}
        # Checked first, so that no record can ask for memory that the file could not fill.
        if sum(record.compress_size for record in records) > file.seek(0, os.SEEK_END) or any(
            record.file_size > record.compress_size * _MOST_EXPANSION.get(record.compress_type, 0) for record in records
        ):
            raise FormatError("it is damaged: its records claim more bytes than it holds")
        if not any(record.CRC for record in records):  # PyTorch can be told to leave every checksum out
            for record in records:
                record.CRC = None  # type: ignore[assignment]

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def size_of(self, name: str) -> int:
        if name not in self._records:
            raise FormatError(f"it is damaged or not a PyTorch file: it has no record {name!r}")
        return self._records[name].file_size

    def read(self, name: str) -> bytes:
        contents = bytearray(self.size_of(name))
        self.read_into(name, contents)
        return bytes(contents)

    def read_into(self, name: str, buffer: Any) -> None:
        """Fill a buffer of bytes that is as long as the record."""
        view = memoryview(buffer)
        try:
            with self._zip.open(self._records[name]) as record:
                for start in range(0, len(view), _CHUNK_BYTES):
                    view[start : start + _CHUNK_BYTES] = record.read(_CHUNK_BYTES)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise FormatError(f"it is damaged: the record {name!r} cannot be read ({error})") from error
