import gc
import json
import os
import struct
import zipfile

import numpy as np
import pytest

import lamina
from lamina.io import FormatError, file_kind, load_tensors, open_tensors, read_metadata, save_tensors
from lamina.io.stored import DTYPES

HELD = {
    ".safetensors": set(DTYPES) - {"C128"},
    ".gguf": {"I8", "I16", "I32", "I64", "BF16", "F16", "F32", "F64"},
    ".npz": set(DTYPES) - {"BF16"},
}


def counting(*shape, dtype=np.float32):
    return lamina.from_numpy(np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape))


def described(tensors):
    return {name: (t.dtype, tuple(t.shape), t.numpy(force=True).tobytes()) for name, t in tensors.items()}


def handmade(path, header, data, padding=0):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.mark.parametrize("suffix", HELD)
def test_every_dtype_and_layout_comes_back(suffix, tmp_path):
    tensors = {name: counting(3, 1, dtype=DTYPES[name].numpy) for name in sorted(HELD[suffix])}
    whole = counting(4, 6)
    tensors |= {"a/é": whole, "tied": whole, "view": whole.T[1:, ::2], "scalar": counting(), "none": counting(2, 0)}
    [path] = save_tensors(tmp_path / f"x{suffix}", tensors)
    assert file_kind(path := path.rename(tmp_path / "unnamed")) == suffix[1:]
    assert list(described(load_tensors(path)).items()) == list(described(tensors).items())
    for name in set(DTYPES) - HELD[suffix]:
        with pytest.raises(TypeError, match=f"cannot hold x, which is of type {name}"):
            save_tensors(tmp_path / f"y{suffix}", {"x": counting(1, dtype=DTYPES[name].numpy)})
    assert load_tensors(save_tensors(tmp_path / f"empty{suffix}", {})[0]) == {}


def test_a_handle_tells_its_facts_and_gives_rows_of_bytes(tmp_path):
    [path] = save_tensors(tmp_path / "x.safetensors", {"w": counting(2, 3, 4)}, {"by": "me"})
    stored = open_tensors(path)["w"]
    assert (stored.name, stored.shape, stored.type, stored.nbytes) == ("w", (2, 3, 4), "F32", 96)
    assert stored.read().view(np.float32).tolist() == counting(6, 4).tolist()
    assert stored.tensor("reference").device.type == "reference"
    assert read_metadata(path) == {"format": "pt", "by": "me"}


@pytest.mark.parametrize("name", ["w.safetensors", "w.gguf", "w.npy", "w.npz", "w.pt"])
def test_writes_and_later_saves_reach_no_other_tensor(name, tmp_path):
    path = tmp_path / name
    save = (lambda path, tensors: lamina.save(tensors, path)) if name == "w.pt" else save_tensors
    save(path, {"w": counting(3000)})
    before, stored = path.read_bytes(), open_tensors(path)["w"]
    first, second = stored.tensor(), stored.tensor()
    first.numpy()[0] = 7
    assert (second.tolist()[0], stored.tensor().tolist()[0], path.read_bytes()) == (0, 0, before)
    save(path, {"w": first[:2]})
    assert load_tensors(path)["w"].tolist() == [7, 1]
    assert (first.tolist()[-1], stored.tensor().tolist()[-1]) == (2999, 2999)


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of mappings")
def test_tensors_share_one_mapping_which_ends_with_them(tmp_path):
    def mappings():
        with open("/proc/self/maps") as listing:
            return listing.read().count(str(path))

    [path] = save_tensors(tmp_path / "x.safetensors", {str(n): counting(2) for n in range(50)})
    stored = open_tensors(path)
    stored["0"].read()
    assert mappings() == 0
    tensors = [each.tensor() for each in stored.values()]
    assert mappings() == 1
    del tensors
    gc.collect()
    assert mappings() == 0


def test_a_file_cut_short_after_opening_is_an_error_and_no_crash(tmp_path):
    [path] = save_tensors(tmp_path / "x.safetensors", {"w": counting(9000)})
    stored = open_tensors(path)["w"]
    os.truncate(path, 200)
    with pytest.raises(FormatError, match=r"x\.safetensors.*truncated after"):
        stored.tensor()


def test_unaligned_data_is_copied(tmp_path):
    header = {"w": {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]}}
    loaded = load_tensors(handmade(tmp_path / "x", header, struct.pack("<2d", 1.5, 2.5), padding=3))["w"]
    assert (loaded.tolist(), loaded.data_ptr() % 8) == ([1.5, 2.5], 0)


@pytest.mark.parametrize(
    ("entry", "nbytes", "problem"),
    [
        (("U16", [2], [0, 4]), 4, "'w' is of type U16"),
        (("F8_E4M3", [4], [0, 4]), 4, "'w' is of type F8_E4M3"),
        (("F3", [4], [0, 4]), 4, "F3"),
        (("F32", [1 << 40], [0, 1 << 42]), 4, "truncated.*'w' would end at byte 4,398"),
        (("F32", [1], [0, 4]), 5, "goes on after"),
        (("F32", [2], [0, 4]), 4, "damaged"),
        (("F32", [-1], [0, 4]), 4, "damaged"),
        (("F32", [0, 1 << 62], [0, 0]), 0, "has the shape"),
        (("F32", [1] * 99, [0, 4]), 4, "99 dimensions"),
    ],
)
def test_bad_safetensors_headers(entry, nbytes, problem, tmp_path):
    header = {"w": dict(zip(["dtype", "shape", "data_offsets"], entry))}
    with pytest.raises(FormatError, match=problem):
        open_tensors(handmade(tmp_path / "x", header, bytes(nbytes)))


def test_shards_replace_the_single_file_and_open_by_index_or_folder(tmp_path):
    tensors = {"a": counting(2), "b": counting(2), "large": counting(9), "c": counting(1)}
    save_tensors(tmp_path / "model.safetensors", {"old": counting(1)})
    paths = save_tensors(tmp_path / "model.safetensors", tensors, max_shard_bytes=16)
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    assert [list(open_tensors(path)) for path in paths[1:]] == [["a", "b"], ["large"], ["c"]]
    for encoding in ("utf-8-sig", "utf-16"):
        paths[0].write_text(json.dumps(json.loads(paths[0].read_bytes()), indent=1), encoding, newline="\r\n")
        assert described(load_tensors(paths[0])) == described(load_tensors(tmp_path)) == described(tensors)
    paths[2].unlink()
    with pytest.raises(FormatError, match=r"model-00002-of-00003\.safetensors' is missing"):
        open_tensors(tmp_path)
    paths[0].unlink()
    with pytest.raises(FormatError, match="index is missing"):
        open_tensors(tmp_path)


@pytest.mark.parametrize(
    ("places", "problem"),
    [
        ({"w": "../x.safetensors"}, "outside its folder"),
        ({"w": "a\\..\\..\\x.safetensors"}, "outside its folder"),
        ({"w": "/x.safetensors"}, "outside its folder"),
        ({"w": "C:x.safetensors"}, "outside its folder"),
        ({"w": "x\0"}, "missing"),
        ({"w": "x" * 999}, "missing"),
        ({"w": "index.json"}, "is JSON"),
        ({"w": 3}, "given as 3"),
        ({"v": "x.safetensors"}, "'v' is in x.safetensors, which has no such"),
        ([], "weight_map"),
    ],
)
def test_bad_indexes(places, problem, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for parent in (tmp_path, folder):
        save_tensors(parent / "x.safetensors", {"w": counting(1)})
    (folder / "index.json").write_text(json.dumps({"weight_map": places}))
    with pytest.raises(FormatError, match=problem):
        open_tensors(folder / "index.json")


def test_shards_may_be_pytorch_files_and_links_as_in_a_hub_cache(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    for name in "ab":
        lamina.save({name: counting(2)}, tmp_path / name)
        (folder / f"{name}.bin").symlink_to(tmp_path / name)
    (folder / "pytorch_model.bin.index.json").write_text('{"weight_map": {"a": "a.bin", "b": "b.bin"}}')
    assert described(load_tensors(folder)) == described({"a": counting(2), "b": counting(2)})


def test_a_folder_must_hold_one_checkpoint(tmp_path):
    with pytest.raises(FormatError, match="holds no safetensors"):
        open_tensors(tmp_path)
    save_tensors(tmp_path / "a.gguf", {"a": counting(1)})
    assert list(open_tensors(tmp_path)) == ["a"]
    save_tensors(tmp_path / "b.gguf", {})
    with pytest.raises(FormatError, match=r"several.*a\.gguf, b\.gguf"):
        open_tensors(tmp_path)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_numpy_files_in_any_order_of_bytes_and_elements(write, tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    arrays = {"plain": values, "columns": np.asfortranarray(values), "swapped": values.astype(">i4")}
    write(tmp_path / "x.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
        for path in (tmp_path / "x.npz", tmp_path / f"{name}.npy"):
            assert load_tensors(path)[name].tolist() == values.tolist()
    with np.load(save_tensors(tmp_path / "y.npz", open_tensors(tmp_path / "x.npz"))[0]) as written:
        assert [written[name].tolist() for name in arrays] == [values.tolist()] * 3


@pytest.mark.parametrize(("array", "problem"), [([{}], "pickled"), (["a"], "<U1"), (np.uint32([1]), "uint32")])
def test_arrays_that_are_not_tensors(array, problem, tmp_path):
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "x.npz", x=array)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(FormatError, match=f"'x'.*{problem}"):
            open_tensors(tmp_path / name)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_pytorch_checkpoint_gives_its_tensors_dotted_names(compression, tmp_path):
    whole = counting(4, 3)
    tensors = {"w": whole, "tied": whole, "rows": whole[1:], "turned": whole.T, "wide": whole[0].expand(2, 3)}
    lamina.save({"epoch": 3, "model": tensors, "more": [whole]}, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    loaded = load_tensors(tmp_path / "b.pt")
    loaded.pop("model.w").numpy()[:] = -1
    expected = {f"model.{name}": tensor for name, tensor in tensors.items() if name != "w"} | {"more.0": whole}
    assert described(loaded) == described(expected)


def test_pytorch_files_that_are_not_state_dicts(tmp_path):
    (loop := []).append(loop)
    for contents, problem in [
        ({"f": print}, "names builtins.print"),
        (loop, "16 levels"),
        ({"epoch": 1}, "no tensors"),
        ({"a.b": counting(1), "a": {"b": counting(1)}}, "both be named 'a.b'"),
        (counting(1).expand(1 << 40), "expanded past"),
    ]:
        lamina.save(contents, tmp_path / "x.pt")
        with pytest.raises(FormatError, match=problem):
            open_tensors(tmp_path / "x.pt")


def test_bad_arguments_write_nothing(tmp_path):
    one = {"w": counting(1)}
    for name, arguments, error, problem in [
        ("x.bin", [one], ValueError, "should end in"),
        ("x.npy", [one | {"v": counting(1)}], ValueError, "one tensor, not 2"),
        ("x.npz", [one, {"a": "b"}], ValueError, "neither metadata"),
        ("x.gguf", [counting(1)], TypeError, "expected a mapping"),
        ("x.safetensors", [{"epoch": 1}], TypeError, "epoch should be a tensor"),
        ("x.safetensors", [one, {"epoch": 1}], TypeError, "strings to strings"),
        ("x.safetensors", [one, None, "5GB"], ValueError, "number of bytes"),
        ("x.safetensors", [{"w": lamina.empty(1, device="meta")}], RuntimeError, "meta device"),
    ]:
        with pytest.raises(error, match=problem):
            save_tensors(tmp_path / name, *arguments)
    assert not list(tmp_path.iterdir())


def test_an_index_may_hold_nan_but_not_two_files_for_a_tensor(tmp_path):
    save_tensors(tmp_path / "x.safetensors", {"w": counting(1)})
    (index := tmp_path / "index.json").write_text('{"loss": NaN, "weight_map": {"w": "x.safetensors"}}')
    assert list(open_tensors(index)) == ["w"]
    index.write_text('{"weight_map": {"w": "y.safetensors", "w": "x.safetensors"}}')
    with pytest.raises(FormatError, match="'w' is given twice"):
        open_tensors(index)
