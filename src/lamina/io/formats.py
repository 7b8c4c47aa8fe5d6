"""Telling a file's format from its first bytes."""

from __future__ import annotations

import codecs
import os
from typing import Literal, TypeAlias

from lamina.io.errors import FormatError, naming
from lamina.io.opened import OpenFile

Kind: TypeAlias = Literal["gguf", "safetensors", "pytorch", "npy", "npz", "json"]

START_BYTES = 512
_DESCRIPTIONS: dict[Kind, str] = {
    "gguf": "a GGUF file",
    "safetensors": "a safetensors file",
    "pytorch": "a PyTorch file",
    "npy": "a .npy file",
    "npz": "a .npz file",
    "json": "a JSON file",
}
_OLD_PYTORCH_MARK = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_UNREAD_FORMATS = {
    (b"lmgg", b"fmgg", b"tjgg"): "it is in a GGML format from before GGUF; convert the model again",
    (b"\x89HDF",): "it is an HDF5 file, which Lamina does not read",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is compressed; unpack it first",
}


def file_kind(path: str | os.PathLike[str]) -> Kind:
    """A file's format, whatever its name. Anything else raises a `FormatError` that says what the file seems to be."""
    with naming(path):
        return kind_of(OpenFile(path).start(START_BYTES))


def kind_of(start: bytes, expected: str = "a file of tensors") -> Kind:
    # First, as such a file begins with a length, whose low bytes can spell any other mark.
    if start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{"):
        return "safetensors"
    if start.startswith(b"GGUF"):
        return "gguf"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if start.startswith(b"PK\5\6"):  # an archive of nothing
        return "npz"
    if start.startswith(b"PK\3\4"):
        first_name = start[30 : 30 + int.from_bytes(start[26:28], "little")]
        return "npz" if first_name.endswith(b".npy") else "pytorch"
    if start.startswith(b"\x80") and _OLD_PYTORCH_MARK in start[:32]:
        return "pytorch"
    text = start.removeprefix(codecs.BOM_UTF16_LE).removeprefix(codecs.BOM_UTF16_BE).removeprefix(codecs.BOM_UTF8)
    text = text.replace(b"\0", b"").lstrip().lower()
    if start[8:10] == b'{"' and b"\0" in start[:8]:  # with an absurd length, which its reader will report
        return "safetensors"
    if text.startswith(b"{"):
        return "json"
    raise FormatError(_problem_with(start, text, expected))


def _problem_with(start: bytes, text: bytes, expected: str) -> str:
    if not start:
        return f"it is not {expected}: it is empty"
    if text.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        return f"it is not {expected}, but an HTML or XML page ({start.lstrip()[:16]!r}); download the raw file"
    if start[257:262] == b"ustar":
        return f"it is not {expected}, but a tar archive, which Lamina does not read"
    if len(start) < 16:
        return f"it is truncated, or not {expected}: all it holds is {start!r}"
    known = [problem for marks, problem in _UNREAD_FORMATS.items() if start.startswith(marks)]
    return known[0] if known else f"it is not {expected}, and begins with {start[:16]!r}"


def require_kind(start: bytes, expected: Kind) -> None:
    wanted = _DESCRIPTIONS[expected]
    if (found := kind_of(start, wanted)) != expected:
        hint = "" if found == "json" else "; lamina.io.load_tensors reads it"
        raise FormatError(f"it is not {wanted}, but {_DESCRIPTIONS[found]}{hint}")
