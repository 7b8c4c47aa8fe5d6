"""`legacy.bin` is `torch.save(..., _use_new_zipfile_serialization=False)` of the tensors in `EXPECTED`."""

import io
import pickle
from pathlib import Path

import pytest

import lamina
from lamina.io import load_tensors

LEGACY = Path(__file__).parents[1] / "legacy.bin"
EXPECTED = {"w": [[0, 1, 2], [3, 4, 5]], "column": [1, 4], "half": [1.5, -2], "steps": 7}


def test_both_readers_give_the_values():
    for loaded in (lamina.load(LEGACY), load_tensors(LEGACY)):
        assert {name: tensor.tolist() for name, tensor in loaded.items()} == EXPECTED
        assert [tensor.dtype.name for tensor in loaded.values()] == ["float32", "float32", "bfloat16", "int64"]


def test_load_keeps_views_and_reads_one_object_after_another():
    stream, seen = io.BytesIO(LEGACY.read_bytes() * 2), []
    lamina.load(stream, lambda flat, location: seen.append(flat.tolist()))
    assert seen == [[0, 1, 2, 3, 4, 5], [1.5, -2], [7]]
    loaded = lamina.load(stream)
    assert (loaded["column"].data_ptr() - loaded["w"].data_ptr(), stream.read()) == (4, b"")


def test_no_pickle_in_the_file_runs_code(capsys):
    class Greeting:
        def __reduce__(self):
            return print, ("ran",)

    parts = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True, "more": Greeting()}, Greeting(), []]
    contents = b"".join(pickle.dumps(part, 2) for part in parts)
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print"):
        lamina.load(io.BytesIO(contents))
    assert capsys.readouterr().out == ""
    lamina.load(io.BytesIO(contents), weights_only=False)
    assert capsys.readouterr().out == "ran\n"
