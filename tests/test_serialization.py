import io
import pickle
import subprocess
import sys
import zipfile
from collections import Counter, OrderedDict
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import draw

import lamina
from lamina import serialization
from lamina.core.dtypes import DTYPES

STORED = Path(__file__).parent / "io" / "stored.pt"


@dataclass
class Settings:
    rate: float


class Labelled(lamina.Tensor):
    pass


def saved(obj, **options):
    lamina.save(obj, file := io.BytesIO(), **options)
    file.seek(0)
    return file


def reloaded(obj, **options):
    return lamina.load(saved(obj), **options)


def rewritten(file, path, change, compression=zipfile.ZIP_STORED):
    """A well-formed zip file whose records have been through `change(name, contents)`."""
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            if (contents := change(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, contents)
    return path


def with_pickle(path, change):
    file = saved(lamina.tensor(np.arange(35.0).reshape(5, 7))[1:4])
    return rewritten(file, path, lambda name, contents: change(contents) if name == "data.pkl" else contents)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_dtype_and_layout(dtype):
    x = draw(3, 4, dtype=dtype)
    tensors = [x, x.t(), x[1:, ::2], x[1, 2], x[:0], x[0].expand(2, 4), draw(0, 2, dtype=dtype)]
    for new, old in zip(reloaded(tensors), tensors, strict=True):
        assert (new.dtype, new.device, new.shape, new.stride()) == (dtype, old.device, old.shape, old.stride())
        assert new.tolist() == old.tolist()


def test_ties_and_views_share_again():
    x = draw(2, 3)
    whole, same, row, bits = reloaded([x, x, x[1], x.view(lamina.int32)])
    row.zero_()
    assert same is whole
    assert whole.tolist() == [x[0].tolist(), [0, 0, 0]]
    assert bits[1].tolist() == [0] * 6


def test_negative_strides_keep_their_values():
    array = np.arange(6.0).reshape(2, 3)[::-1, ::-2]
    assert reloaded(lamina.from_numpy(array)).tolist() == array.tolist()


def test_parameters_tracking_and_attributes():
    weight, frozen, x = lamina.nn.Parameter(draw(2)), lamina.nn.Parameter(draw(2), False), draw(2)
    weight.decays, x.name = False, "x"
    new = reloaded([weight, frozen, x, weight * 2])
    assert [type(tensor) for tensor in new] == [lamina.nn.Parameter] * 2 + [lamina.Tensor] * 2
    assert [tensor.requires_grad for tensor in new] == [True, False, False, True]
    assert (new[0].decays, new[2].name, new[3].is_leaf) == (False, "x", True)
    assert reloaded(lamina.nn.Buffer(x)).tolist() == x.tolist()


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_values(protocol):
    state = OrderedDict(a=1)
    state._metadata = {"": {"version": 1}}
    values = [state, lamina.Size([2, 3]), lamina.bfloat16, lamina.device("cuda:1"), Counter([3, 3]), {1, 2}, None]
    values += [(b"\xff", b"", bytearray(b"a"), "é", 1 << 80, 1j, -0.5, True), {0: [{}]}]
    new = lamina.load(saved(values, pickle_protocol=protocol))
    assert new == values
    assert list(map(type, new)) == list(map(type, values))
    assert new[0]._metadata == state._metadata


def test_training_resumes_exactly(tmp_path):
    def build():
        model = lamina.nn.Linear(3, 2, device="reference", dtype=lamina.float64)
        return model, lamina.optim.Adam(model.parameters(), lr=0.1)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(draw(4, 3)).square().sum().backward()
        optimizer.step()
        return model.weight.tolist()

    original, resumed = build(), build()
    step(*original)
    lamina.save([part.state_dict() for part in original], tmp_path / "run.pt")
    for part, state in zip(resumed, lamina.load(str(tmp_path / "run.pt"))):
        part.load_state_dict(state)
    assert step(*resumed) == step(*original)


def test_a_stored_file_keeps_loading_without_torch():
    stored = lamina.load(STORED)
    assert type(stored["weight"]) is lamina.nn.Parameter
    assert stored["weight"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert stored["column"].data_ptr() == stored["weight"].data_ptr() + 4
    assert (stored["half"].dtype, stored["half"].tolist()) == (lamina.bfloat16, [0.5, -2])
    assert stored["about"] == (lamina.Size([2, 3]), lamina.int8, lamina.device("cpu"), "text")
    code = "import io, sys, lamina; lamina.save(lamina.load(sys.argv[1]), io.BytesIO()); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, STORED], check=True)


def test_saving_needs_only_write_and_is_repeatable():
    chunks = []
    lamina.save(draw(3), SimpleNamespace(write=chunks.append))
    assert b"".join(chunks) == saved(draw(3)).getvalue()


@pytest.mark.parametrize(
    ("map_location", "device"),
    [
        ("cpu", "cpu"),
        (lamina.device("cpu"), "cpu"),
        ({"reference": "cpu"}, "cpu"),
        ({"cuda:0": "cpu"}, "reference"),
        (lambda storage, location: storage, "cpu"),
        (lambda storage, location: None, "reference"),
    ],
)
def test_map_location(map_location, device):
    x = draw(2, 3)
    whole, row = reloaded([x, x[1]], map_location=map_location)
    assert (whole.device.type, row.tolist(), row.data_ptr()) == (device, x[1].tolist(), whole[1].data_ptr())


def test_a_file_from_a_gpu_needs_map_location(tmp_path):
    path = with_pickle(tmp_path / "gpu.pt", lambda pickled: pickled.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    with pytest.raises(RuntimeError, match=r"gpu\.pt.*cuda:1.*map_location"):
        lamina.load(path)
    assert lamina.load(path, "cpu")[0, 0].item() == 7


@pytest.fixture
def _classes_are_importable(monkeypatch):
    module = SimpleNamespace(Settings=Settings, Labelled=Labelled)
    monkeypatch.setitem(sys.modules, "user_classes", module)
    for cls in (Settings, Labelled):
        monkeypatch.setattr(cls, "__module__", "user_classes")


@pytest.mark.usefixtures("_classes_are_importable")
def test_other_classes_must_be_allowed():
    values = [Settings(0.5), Labelled([1, 2])]
    with serialization.safe_globals([Settings, Labelled]):
        allowed = reloaded(values)
    for new in (allowed, reloaded(values, weights_only=False)):
        assert (new[0], type(new[1]), new[1].tolist()) == (Settings(0.5), Labelled, [1, 2])
    for value in values:
        with pytest.raises(pickle.UnpicklingError, match=f"{type(value).__name__}.*safe_globals"):
            reloaded(value)

    serialization.add_safe_globals([(Settings, "user_classes.Settings")])
    with serialization.safe_globals(serialization.get_safe_globals()):
        pass
    assert reloaded(values[0]) == Settings(0.5)
    serialization.clear_safe_globals()
    assert serialization.get_safe_globals() == []


def test_loading_runs_no_code(capsys):
    class Printer:
        def __reduce__(self):
            return print, ("ran",)

    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print"):
        reloaded(Printer())
    assert capsys.readouterr().out == ""
    reloaded(Printer(), weights_only=False)
    assert capsys.readouterr().out == "ran\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda pickled: pickled[:-1] + b"N}U\7_offsetJ\0\0\0\x7fs\x86b.",
        lambda _: b"ctorch\nfloat32\n}U\4noteK\1sb.",
        lambda _: b"ctorch\nTensor\nJ\0\0\0\x7f\x85R.",
        lambda _: b"ctorch\nTensor\n)\x81.",
        lambda _: b"(ibuiltins\nset\n.",
        lambda _: b"cbuiltins\nbytearray\nJ\0\0\0\x7f\x85R.",
        lambda _: b"c_codecs\nencode\nU\1aU\3hex\x86R.",
    ],
    ids=["tensor state", "dtype state", "call", "new", "old instruction", "count", "codec"],
)
def test_listed_names_serve_only_their_purpose(change, tmp_path):
    with pytest.raises(pickle.UnpicklingError, match=r"odd\.pt"):
        lamina.load(with_pickle(tmp_path / "odd.pt", change))


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"K\3K\7\x86", b"K\5K\7\x86"),
        (b"K\3K\7\x86", b"J\xff\xff\xff\xffK\7\x86"),
        (b"K\7K\1\x86", b"K\7K\3\x86"),
        (b"K\7K\1\x86", b"K\7J\xff\xff\xff\xff\x86"),
        (b"K\7K\1\x86", b"K\7\x85"),
        (b"QK\7", b"QK\x0f"),
        (b"K\x23t", b"\x8a\7\0\0\0\0\0\0\1t"),
    ],
    ids=["size", "negative size", "stride", "negative stride", "rank", "offset", "storage size"],
)
def test_a_layout_must_fit_its_storage(old, new, weights_only, tmp_path):
    path = with_pickle(tmp_path / "layout.pt", lambda pickled: pickled.replace(old, new))
    with pytest.raises(RuntimeError, match=r"layout\.pt: it is damaged"):
        lamina.load(path, weights_only=weights_only)


def test_every_truncation_is_refused():
    whole = saved({"x": draw(4)}).getvalue()
    for length in range(len(whole)):
        with pytest.raises(RuntimeError, match="cannot load"):
            lamina.load(io.BytesIO(whole[:length]))


def test_a_changed_byte_is_refused_or_harmless():
    x = draw(4)
    whole = saved({"x": x}).getvalue()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 0x81
        try:
            assert lamina.load(io.BytesIO(damaged))["x"].tolist() == x.tolist()
        except serialization.UnreadableFileError:
            continue


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), r"before 1\.6"),
        (b"<!DOCTYPE html>", "not a PyTorch file.*DOCTYPE"),
        (b"", "not a PyTorch file"),
        (b"PK\3\4", "truncated"),
    ],
)
def test_other_files_are_refused_by_name(contents, problem, tmp_path):
    (tmp_path / "other.pt").write_bytes(contents)
    with pytest.raises(RuntimeError, match=rf"other\.pt.*{problem}"):
        lamina.load(tmp_path / "other.pt")


@pytest.mark.parametrize(("record", "new", "problem"), [("data/0", None, "no record"), ("byteorder", b"big", "endian")])
def test_missing_and_foreign_records(record, new, problem, tmp_path):
    path = rewritten(saved(draw(2)), tmp_path / "a.pt", lambda name, contents: new if name == record else contents)
    with pytest.raises(RuntimeError, match=problem):
        lamina.load(path)


def test_a_compressed_file_loads(tmp_path):
    path = rewritten(saved(draw(9)), tmp_path / "a.pt", lambda name, contents: contents, zipfile.ZIP_DEFLATED)
    assert lamina.load(path).tolist() == draw(9).tolist()


def test_what_cannot_be_pickled_leaves_the_old_file(tmp_path):
    lamina.save(1, path := tmp_path / "a.pt")
    with pytest.raises(pickle.PicklingError):
        lamina.save([draw(2), lambda: None], path)
    assert (lamina.load(path), list(tmp_path.iterdir())) == (1, [path])


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError):
        lamina.load(tmp_path / "absent.pt")
    with pytest.raises(AttributeError, match="path or a binary file"):
        lamina.save("model.pt", draw(2))
    with pytest.raises(TypeError, match="map_location"):
        reloaded(1, map_location=0)
