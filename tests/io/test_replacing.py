"""A save of several files is the old one or the new one, whatever happens."""

import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from interruptions import act_as_windows, left_by_kills, needs_linux
from safetensors.numpy import load_file

import lamina
from lamina.io import FormatError, gguf, load_tensors, open_tensors, opened, save_tensors
from lamina.io.atomic import write_together
from lamina.io.staging import stages_of

pytestmark = needs_linux

ONE, TWO, FOUR = None, 16, 8  # the sizes of a shard that give so many files


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["linux", "windows"])
def system(request, monkeypatch):
    if request.param == "windows":
        act_as_windows(monkeypatch)
    return request.param


def save(path, value, size):
    return save_tensors(path, {name: lamina.tensor([value] * 2, dtype=lamina.float32) for name in "abcd"}, None, size)


def value_of(tensors):
    assert sorted(tensors) == list("abcd")
    [value] = {tensor.tolist()[0] for tensor in tensors.values()}
    return value


def as_others_read(path):
    if path.is_file():
        return load_file(path)
    places = json.loads(path.with_name(f"{path.name}.index.json").read_text())["weight_map"]
    return {name: load_file(path.with_name(shard))[name] for name, shard in places.items()}


def assert_only(folder, paths):
    assert sorted(folder.iterdir()) == sorted(paths)
    assert not any(path.is_symlink() for path in paths)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("m.safetensors", *sizes) for sizes in [(TWO, TWO), (ONE, TWO), (TWO, ONE), (ONE, ONE)]] + [("m.gguf", ONE, TWO)],
)
def test_a_killed_save_is_the_old_or_the_new_and_the_next_clears_up(name, before, after, system, tmp_path):
    (folder := tmp_path / "model").mkdir()
    save(folder / name, 0, before)
    seen = []
    for left in left_by_kills(folder, lambda: save(folder / name, 1, after)):
        others = value_of(as_others_read(left / name)) if (system, name) == ("linux", "m.safetensors") else None
        seen.append(value_of(load_tensors(left)))
        assert others in (None, seen[-1])
        assert_only(left, save(left / name, 2, ONE))
    assert seen == sorted(seen) and set(seen) == {0, 1}


def test_a_copy_of_a_killed_save_that_follows_its_links_is_whole(tmp_path):
    (folder := tmp_path / "model").mkdir()
    save(folder / "m.safetensors", 0, TWO)
    for left in left_by_kills(folder, lambda: save(folder / "m.safetensors", 1, ONE)):
        copy = shutil.copytree(
            left, f"{left}-copy", ignore=lambda at, names: [x for x in names if not os.path.exists(f"{at}/{x}")]
        )
        assert value_of(load_tensors(copy)) == value_of(load_tensors(left))


@pytest.mark.parametrize("step", range(6))
def test_a_failure_while_files_change_places_leaves_one_save(step, system, tmp_path, monkeypatch):
    paths, replace, calls = save(tmp_path / "m.safetensors", 0, TWO), os.replace, iter(range(99))

    def failing(*paths):
        if next(calls) == step:
            raise OSError(errno.EIO, "Input/output error")
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(OSError, match=r"Input/output error: '[^']*m\.safetensors'$"):
        save(tmp_path / "m.safetensors", 1, TWO)
    assert value_of(as_others_read(tmp_path / "m.safetensors")) == (step > 4 - (system == "windows"))
    assert_only(tmp_path, paths)


@pytest.mark.parametrize("name", ["m[1].safetensors", "m.gguf"])
def test_every_form_replaces_every_other_and_stays_private(name, system, tmp_path):
    bystanders = save(tmp_path / f"other-{name}", 7, TWO)
    for path in (paths := save(tmp_path / name, -1, TWO)):
        path.chmod(0o600)
    for value, size in enumerate([TWO, FOUR, ONE, FOUR, TWO]):
        _handles, kept = open_tensors(paths[0]), load_tensors(paths[0])
        paths = save(tmp_path / name, value, size)
        assert_only(tmp_path, paths + bystanders)
        assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}
        assert value_of(load_tensors(paths[0])) == value
        assert value_of(kept) == value - 1


def test_links_into_a_cache_are_replaced_and_not_written_through(tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for path in (blobs := save(tmp_path / "m.safetensors", 0, TWO)):
        (snapshot / path.name).symlink_to(path)
    assert_only(snapshot, save(snapshot / "m.safetensors", 1, TWO))
    assert (value_of(load_tensors(blobs[0])), value_of(load_tensors(snapshot))) == (0, 1)


def test_a_folder_that_links_elsewhere_stops_the_save(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "part").symlink_to(tmp_path)
    with pytest.raises(PermissionError, match="outside its folder"):
        write_together(folder / "m", {"part/a": lambda file: None})
    assert (os.listdir(tmp_path), os.listdir(folder)) == (["model"], ["part"])


def test_a_read_only_shard_stops_the_save(tmp_path, monkeypatch):
    paths = save(tmp_path / "m.safetensors", 0, TWO)
    monkeypatch.setattr(os, "access", lambda path, mode: path != paths[-1])
    with pytest.raises(PermissionError, match=r"00002\.safetensors: the file is read-only"):
        save(tmp_path / "m.safetensors", 1, ONE)
    assert_only(tmp_path, paths)


@pytest.mark.parametrize("name", ["m.safetensors", "m.gguf"])
def test_readers_and_writers_at_once_see_whole_saves(name, tmp_path):
    paths = save(tmp_path / name, 0, TWO)

    def work(value):
        save(tmp_path / name, value, TWO)
        return value_of(load_tensors(paths[0]))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(work, range(15))) <= set(range(15))
    assert_only(tmp_path, paths)


def test_a_signal_handler_can_save_during_a_save(tmp_path, monkeypatch):
    path, replace, calls = tmp_path / "m.safetensors", os.replace, iter(range(99))
    paths = save(path, 0, TWO)
    monkeypatch.setattr(
        os, "replace", lambda *x: (replace(*x), next(calls) == 1 and signal.raise_signal(signal.SIGUSR1))
    )
    before = signal.signal(signal.SIGUSR1, lambda *_: save(path, 2, TWO))
    try:
        save(path, 1, TWO)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert value_of(load_tensors(tmp_path)) == 2
    assert_only(tmp_path, paths)


def test_a_damaged_plan_moves_nothing_out_of_its_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    [path] = save(folder / "m.safetensors", 0, ONE)
    (stage := stages_of(path) / "stage").joinpath("old").mkdir(parents=True)
    (stage / "outside").touch()
    (stage / "plan.json").write_text('["../outside"]')
    with pytest.raises(PermissionError, match="outside its folder"):
        load_tensors(path)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("name", ["m.safetensors", "m.gguf", "m.npy", "m.npz", "m.pt"])
def test_kept_files_take_few_descriptors_and_keep_their_values(name, tmp_path):
    path = tmp_path / name
    write = (lambda path, tensors: lamina.save(tensors, path)) if name == "m.pt" else save_tensors
    write(path, {"m": lamina.tensor([1.0, 2.0])})
    before = len(os.listdir("/proc/self/fd"))
    tensors = [load_tensors(path)["m"] for _ in range(3)]
    assert len(os.listdir("/proc/self/fd")) <= before
    handles = [open_tensors(path)["m"] for _ in range(opened.MOST_DESCRIPTORS + 3)]
    assert len(os.listdir("/proc/self/fd")) <= before + opened.MOST_DESCRIPTORS
    tensors += [each.tensor() for each in handles[-2:]]
    write(path, {"m": lamina.tensor([3.0])})
    assert {tuple(x.tolist()) for x in tensors + [each.tensor() for each in handles]} == {(1, 2)}


def test_on_windows_a_file_is_saved_from_its_own_handles_which_then_say_so(tmp_path, monkeypatch):
    act_as_windows(monkeypatch)
    [path] = save(tmp_path / "m.gguf", 5, ONE)
    os.utime(path, (0, 0))
    file = gguf.read(path)
    gguf.write(path, {"general.name": "again"}, file.tensors)
    assert value_of(load_tensors(path)) == 5
    with pytest.raises(FormatError, match=r"m\.gguf: it was replaced"):
        file.tensors["a"].tensor()
