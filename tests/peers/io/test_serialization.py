import io
from collections import OrderedDict

import numpy as np
import pytest
import torch
from support import draw

import lamina
from lamina.core.dtypes import DTYPES
from lamina.io.pytorch import archive

both_ways = pytest.mark.parametrize(("writer", "reader"), [(lamina, torch), (torch, lamina)], ids=["to", "from"])


def passed(obj, writer, reader, **options):
    writer.save(obj, file := io.BytesIO())
    file.seek(0)
    return reader.load(file, **{"weights_only": True, **options})


def drawn(library, *shape, dtype=lamina.float32):
    return library.from_dlpack(draw(*shape, dtype=dtype, device="cpu"))


@both_ways
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_and_view(writer, reader, name):
    x = drawn(writer, 3, 4, dtype=DTYPES[name])
    tensors = [x, x.t(), x[1:, ::2], x[1, 2], x[0].expand(2, 4), x[:0], writer.empty(0, 2, dtype=x.dtype)]
    loaded = passed(tensors, writer, reader)
    for new, old in zip(loaded, tensors, strict=True):
        assert (new.dtype, new.shape, new.stride()) == (getattr(reader, name), old.shape, old.stride())
        assert new.tolist() == old.tolist()
    assert loaded[3].data_ptr() == loaded[0][1, 2].data_ptr()


@both_ways
def test_parameters_and_plain_values(writer, reader):
    def values(library):
        return [library.Size([2]), library.int8, library.device("cuda:1"), {1}, b"\xff", 1j, (None, {"a": [0.5]})]

    weight, x = writer.nn.Parameter(drawn(writer, 2)), drawn(writer, 2).requires_grad_()
    weight.decays, x.note = False, "x"
    state = OrderedDict(weight=weight, tied=weight, frozen=writer.nn.Parameter(drawn(writer, 2), False), x=x)
    state._metadata = {"": {"version": 2}}
    new, others = passed([state, values(writer)], writer, reader)
    assert [type(tensor) for tensor in new.values()] == [reader.nn.Parameter] * 3 + [reader.Tensor]
    assert [tensor.requires_grad for tensor in new.values()] == [True, True, False, True]
    assert new["tied"] is new["weight"]
    assert (new["weight"].decays, new["x"].note, new._metadata) == (False, "x", state._metadata)
    assert others == values(reader)


@both_ways
def test_training_moves_to_the_other_library(writer, reader):
    def build(library):
        model = library.nn.Linear(3, 2)
        return model, library.optim.AdamW(model.parameters(), lr=0.1)

    def step(library, model, optimizer):
        optimizer.zero_grad()
        model(drawn(library, 4, 3)).square().sum().backward()
        optimizer.step()
        return model.weight.tolist()

    original, resumed = build(writer), build(reader)
    step(writer, *original)
    for part, state in zip(resumed, passed([part.state_dict() for part in original], writer, reader)):
        part.load_state_dict(state)
    np.testing.assert_allclose(step(reader, *resumed), step(writer, *original), atol=1e-5)


def test_views_that_pytorch_cannot_save():
    x, backwards = drawn(lamina, 4), lamina.from_numpy(np.arange(3.0)[::-1])
    floats, bits, copied = passed([x, x.view(lamina.int16), backwards], lamina, torch)
    assert (bits.dtype, bits.shape, bits.data_ptr()) == (torch.int16, (8,), floats.data_ptr())
    assert copied.tolist() == [2, 1, 0]


@pytest.mark.parametrize("limit", [archive._SIZE_LIMIT, 1000], ids=["zip", "zip64"])
def test_pytorch_maps_our_files(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SIZE_LIMIT", limit)
    tensors = [drawn(lamina, 500), drawn(lamina, 3)]
    lamina.save(tensors, tmp_path / "a.pt")
    assert [x.tolist() for x in torch.load(tmp_path / "a.pt", mmap=True)] == [x.tolist() for x in tensors]


def test_lazy_conjugates_and_negations():
    conjugate = torch.tensor([1 + 2j]).conj()
    assert passed(conjugate, torch, lamina).tolist() == [1 - 2j]
    assert passed(conjugate.imag, torch, lamina).tolist() == [-2]


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert passed(torch.ones(2), torch, lamina).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: torch.nn.Container, "state_dict"),
        (lambda: torch.zeros(2, dtype=torch.float8_e4m3fn), "float8_e4m3fn"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
    ],
)
def test_what_lamina_lacks_is_named(make, problem, weights_only):
    with pytest.raises(RuntimeError, match=problem):
        passed(make(), torch, lamina, weights_only=weights_only)
