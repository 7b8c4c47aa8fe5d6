"""Lamina opens the files of `safetensors`, `gguf` and `torch`, and they open its own."""

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

import lamina
import lamina.io
from lamina.io.stored import DTYPES


def torch_tensors(*without):
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(3, 5, generator=generator) * 100
    tensors = {name: values.to(getattr(torch, t.name), copy=True) for name, t in DTYPES.items() if name not in without}
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}


def described(tensors):
    return {name: (str(t.dtype).partition(".")[2], tuple(t.shape), t.tolist()) for name, t in tensors.items()}


def test_safetensors_both_ways(tmp_path):
    tensors = torch_tensors("C128")
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"note": "é"})
    loaded = lamina.io.load_tensors(tmp_path / "theirs")
    assert described(loaded) == described(tensors)
    assert lamina.io.read_metadata(tmp_path / "theirs") == {"note": "é"}
    [path] = lamina.io.save_tensors(tmp_path / "ours.safetensors", loaded | {"tied": loaded["F32"]})
    assert described(safetensors.torch.load_file(path)) == described(tensors | {"tied": tensors["F32"]})


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_zip", [False, True])
def test_pytorch_checkpoints(is_zip, protocol, tmp_path):
    tensors = torch_tensors() | torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    tensors |= {"tied": tensors["F32"], "view": tensors["I16"].T[1:, ::2]}
    for state in (tensors, tensors | {"conjugate": tensors["C64"].mul(1j).conj()}):
        torch.save(state, tmp_path / "x.bin", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        for load in (lamina.load, lamina.io.load_tensors):
            assert described(load(tmp_path / "x.bin")) == described(state)


def test_the_ggml_types():
    theirs = {type.name: (type.value, *sizes) for type, sizes in gguf.GGML_QUANT_SIZES.items()}
    for name in lamina.io.gguf.TYPES.keys() - {"Q8_1"}:
        assert lamina.io.gguf.TYPES[name] == theirs[name]


def write_with_gguf(path, tensors, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in (
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
        "bool",
    ):
        getattr(writer, f"add_{kind}")(kind, 1)
    writer.add_array("words", ["é", "b"])
    writer.add_array("nested", [[1, 2], [3]])
    for name, (array, type) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_tensors():
    values = np.random.default_rng(0).normal(size=(2, 3, 64)).astype(np.float32)
    types = [gguf.GGMLQuantizationType[name] for name in ("F32", "F16", "BF16", "Q4_0", "Q8_0")]
    return {type.name: (gguf.quantize(values, type), type) for type in types}


@pytest.mark.parametrize("alignment", [None, 128])
def test_a_gguf_file_is_written_again_byte_for_byte(alignment, tmp_path):
    write_with_gguf(tmp_path / "theirs.gguf", tensors := gguf_tensors(), alignment)
    read = lamina.io.gguf.read(tmp_path / "theirs.gguf")
    assert (read.metadata["words"], read.metadata["nested"]) == (["é", "b"], [[1, 2], [3]])
    for name, stored in read.tensors.items():
        assert (stored.type, stored.shape, stored.read().tobytes()) == (name, (2, 3, 64), tensors[name][0].tobytes())
    [path] = lamina.io.gguf.write(tmp_path / "ours.gguf", read.metadata, read.tensors)
    assert path.read_bytes() == (tmp_path / "theirs.gguf").read_bytes()


def test_split_gguf_files_both_ways(tmp_path):
    write_with_gguf(tmp_path / "theirs.gguf", tensors := gguf_tensors(), split_max_tensors=2)
    read = lamina.io.gguf.read(tmp_path / "theirs-00001-of-00003.gguf")
    paths = lamina.io.gguf.write(tmp_path / "ours.gguf", read.metadata, read.tensors, max_bytes=1600)
    readers = [gguf.GGUFReader(path) for path in paths]
    assert [reader.fields["split.no"].contents() for reader in readers] == [0, 1, 2]
    found = {tensor.name: tensor.data.tobytes() for reader in readers for tensor in reader.tensors}
    assert found == {name: array.tobytes() for name, (array, _) in tensors.items()}


def test_big_endian_gguf_is_refused(tmp_path):
    write_with_gguf(tmp_path / "x.gguf", {}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(lamina.io.FormatError, match="big-endian"):
        lamina.io.gguf.read(tmp_path / "x.gguf")
