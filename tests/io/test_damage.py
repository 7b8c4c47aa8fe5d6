"""Whatever is in a file, it loads or is refused by name."""

import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lamina
from lamina.io import FormatError, gguf, load_tensors, open_tensors, save_tensors

SAMPLES = ["x.safetensors", "x.gguf", "x.npy", "x.npz", "x.pt", "legacy.bin", "x.safetensors.index.json"]
LEGACY = Path(__file__).with_name("legacy.bin")


@pytest.fixture(params=SAMPLES)
def sample(request, tmp_path):
    path = tmp_path / request.param
    tensors = {"w": lamina.from_numpy(np.ones((2, 8), np.float32)), "n": lamina.from_numpy(np.arange(4))}
    if path.suffix == ".bin":
        path.write_bytes(LEGACY.read_bytes())
    elif path.suffix == ".pt":
        lamina.save(tensors, path)
    elif path.suffix == ".json":
        save_tensors(path.with_name("x.safetensors"), tensors, max_shard_bytes=1)
    elif path.suffix == ".gguf":
        save_tensors(path, tensors, {"words": ["a", "b"], "grid": [[1], [2.0]], "general.alignment": 8})
    else:
        save_tensors(path, {"w": tensors["w"]} if path.suffix == ".npy" else tensors)
    return path


def test_truncation_is_named(sample):
    whole = sample.read_bytes().rstrip(b"\n")
    for length in [*range(1, 40), *range(40, len(whole), 11), len(whole) - 1]:
        sample.write_bytes(whole[:length])
        with pytest.raises(FormatError, match=f"{sample.name}: .*truncated"):
            open_tensors(sample)


def test_mutations_load_or_are_refused_and_allocate_little(sample):
    whole, chance, refusals = sample.read_bytes(), random.Random(0), 0
    load_tensors(sample)
    tracemalloc.start()
    try:
        for _ in range(120):
            damaged, position = bytearray(whole), chance.randrange(len(whole))
            patch = chance.choice([chance.randbytes(1), chance.randbytes(4), b"\xff" * 8, b"\0\0\0\x40", b"9" * 9, b""])
            damaged[position : position + chance.choice([len(patch), len(patch), 1])] = patch
            sample.write_bytes(damaged)
            refusals += 1
            with suppress(FormatError):
                load_tensors(sample)
                refusals -= 1
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()
    assert refusals > 30


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "HTML"),
        (b"", "empty"),
        (b"tjgg" + bytes(range(1, 30)), "before GGUF"),
        (b"\x1f\x8b" + bytes(30), "compressed"),
        (b"Entry not found here", "begins with b'Entry not found"),
    ],
)
def test_other_files_are_named_by_every_reader(contents, problem, tmp_path):
    (tmp_path / "model").write_bytes(contents)
    for read in (open_tensors, gguf.read, lamina.io.file_kind, lamina.load):
        with pytest.raises((FormatError, RuntimeError), match=f"model: .*{problem}"):
            read(tmp_path / "model")


def test_a_header_longer_than_the_file(tmp_path):
    (tmp_path / "x").write_bytes((1 << 60).to_bytes(8, "little") + b'{"w":{}}')
    with pytest.raises(FormatError, match=r"truncated.*its header"):
        open_tensors(tmp_path / "x")


def test_load_points_to_the_reader_of_another_format(tmp_path):
    with pytest.raises(RuntimeError, match=r"but a safetensors file; lamina\.io\.load_tensors"):
        lamina.load(save_tensors(tmp_path / "x.safetensors", {})[0])
