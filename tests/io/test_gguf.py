import struct

import numpy as np
import pytest

import lamina
from lamina.io import FormatError, gguf
from lamina.io.gguf import values

PLAIN = {
    "count": 7,
    "negative": -7,
    "large": 1 << 63,
    "ratio": 0.5,
    "flag": True,
    "text": "é\0\udcff",
    "words": ["a", ""],
    "mixed": [1, 0.5],
    "nested": [[1, 2], ["a"], [], [[True]]],
}


def blocks(type, rows=2):
    _, elements, nbytes = gguf.TYPES[type]
    contents = np.random.default_rng(0).integers(256, size=(rows, 3 * nbytes), dtype=np.uint8)
    return gguf.Blocks(type, (rows, 3 * elements), lambda: contents)


def string(text):
    return struct.pack("<Q", len(text)) + text


def header(keys=(), tensors=(), version=3):
    return b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join([*keys, *tensors])


def key(fields, *contents, name=b"k"):
    return string(name) + struct.pack(f"<{fields}", *contents)


def tensor(name=b"w", shape=(8,), type=0, offset=0):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type, offset)


@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_reading_and_writing_again_changes_no_byte(alignment, tmp_path):
    typed = {code: np.dtype(code).type(3) for code in ["u1", "i1", "u2", "i2", "i4", "u8", "i8", "f8"]}
    arrays = {f"{code}s": np.array([1, 2], code) for code in typed} | {"none": np.float32([]), "grid": np.eye(2)}
    tensors = {type: blocks(type) for type in gguf.TYPES}
    [first] = gguf.write(tmp_path / "a.gguf", PLAIN | typed | arrays | {"general.alignment": alignment}, tensors)
    read = gguf.read(first)
    assert read.metadata == PLAIN | typed | {k: v.tolist() for k, v in arrays.items()} | {
        "general.alignment": alignment
    }
    for type, stored in read.tensors.items():
        assert (stored.type, stored.shape) == tensors[type][:2]
        assert np.array_equal(stored.read(), tensors[type].produce())
    before = first.read_bytes()
    gguf.write(first, read.metadata, read.tensors)
    assert first.read_bytes() == before
    with pytest.raises(TypeError, match="quantized as Q4_K"):
        read.tensors["Q4_K"].tensor()


@pytest.mark.parametrize("version", [2, 3])
def test_the_layout_is_the_specifications(version, tmp_path):
    start = header([key("II", 4, 7), key("IIQi", 9, 5, 1, 7, name=b"l")], [tensor(shape=(4, 2))], version)
    contents = start + bytes(-len(start) % 32) + np.arange(8, dtype="<f4").tobytes()
    (tmp_path / "a").write_bytes(contents)
    read = gguf.read(tmp_path / "a")
    assert (read.version, read.tensors["w"].tensor().tolist()) == (version, [[0, 1, 2, 3], [4, 5, 6, 7]])
    gguf.write(tmp_path / "b", {"k": 7, "l": [7]}, {"w": read.tensors["w"].tensor()})
    assert (tmp_path / "b").read_bytes()[8:] == contents[8:]


def test_a_split_file_opens_by_any_part_and_needs_them_all(tmp_path):
    tensors, metadata = {name: blocks("Q8_0") for name in "abcde"}, PLAIN | {"general.alignment": 256}
    paths = gguf.write(tmp_path / "m.v1.gguf", metadata, tensors, max_bytes=500)
    assert [path.name for path in paths] == [f"m.v1-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    for path in paths:
        read = gguf.read(path)
        assert (read.metadata, list(read.tensors), list(read.paths)) == (metadata, list("abcde"), paths)
        assert np.array_equal(read.tensors["e"].read(), tensors["e"].produce())
    assert list(lamina.io.open_tensors(tmp_path)) == list("abcde")
    with pytest.raises(FormatError, match="must have names like"):
        gguf.read(paths[1].rename(tmp_path / "other.gguf"))
    with pytest.raises(FormatError, match=r"m\.v1-00002-of-00003\.gguf is missing"):
        gguf.read(paths[0])
    paths[1].write_bytes(paths[2].read_bytes())
    with pytest.raises(FormatError, match="is not part 2 of 3"):
        gguf.read(paths[0])


@pytest.mark.parametrize("max_bytes", [None, 1])
def test_a_failed_write_leaves_every_old_part(max_bytes, tmp_path):
    gguf.write(tmp_path / "m.gguf", {}, {"a": blocks("F32"), "b": blocks("F32")}, max_bytes=max_bytes)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    tensors = {"a": blocks("F16"), "b": blocks("F16")._replace(shape=(9,))}
    with pytest.raises(ValueError, match="b takes 18 bytes as F16, but got 12"):
        gguf.write(tmp_path / "m.gguf", {}, tensors, max_bytes=max_bytes)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


BAD_HEADERS = {
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "version 1": header(version=1),
    "truncated.*1,099,511,627,776 tensors": b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0),
    "truncated.*value of 'k'": header([key("IQ", 8, 1 << 60)]),
    "truncated.*'k' would end": header([key("IIQ", 9, 8, 1 << 60)]),
    "unknown type 13": header([key("I", 13)]),
    "8 levels": header([key("I" + "IQ" * 20, 9, *[9, 1] * 20)]),
    "key 'k' twice": header([key("II", 4, 1)] * 2),
    "not UTF-8": header([key("II", 4, 1, name=b"\xff")]),
    "power of two": header([key("II", 4, 0, name=b"general.alignment")]),
    "truncated.*tensor 'w'": header([], [tensor(offset=1 << 40)]),
    "has the shape": header([], [tensor(shape=(1 << 40, 1 << 40))]),
    "5 dimensions": header([], [tensor(shape=(1,) * 5)]),
    "ggml type 4,": header([], [tensor(type=4)]),
    "rows of 8, which Q4_0": header([], [tensor(type=2)]),
    "not aligned": header([], [tensor(offset=4)]),
    "two tensors named": header([], [tensor(), tensor(offset=32)]),
    "overlap": header([], [tensor(), tensor(b"v")]),
}


@pytest.mark.parametrize("problem", BAD_HEADERS)
def test_bad_headers(problem, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(BAD_HEADERS[problem] + bytes(128))
    with pytest.raises(FormatError, match=rf"bad\.gguf: .*{problem}"):
        gguf.read(tmp_path / "bad.gguf")


def test_a_count_that_fits_a_large_file_is_still_limited(tmp_path):
    count = values.MOST_VALUES + 1
    (tmp_path / "x").write_bytes(header([key("IIQ", 9, 0, count)]) + bytes(count))
    with pytest.raises(FormatError, match="limit of 4,194,304 values"):
        gguf.read(tmp_path / "x")


@pytest.mark.parametrize(
    ("value", "error"),
    [(None, TypeError), ({}, TypeError), ([1, "a"], TypeError), (1 << 64, OverflowError), (1e300, OverflowError)],
)
def test_values_without_a_type_are_refused_by_key(value, error, tmp_path):
    with pytest.raises(error, match=r"some\.key"):
        gguf.write(tmp_path / "x", {"some.key": value}, {})
