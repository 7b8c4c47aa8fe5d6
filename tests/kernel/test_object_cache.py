import os
import subprocess
import sys
from pathlib import Path

import pytest
from kernel.running import build, call

from lamina.kernel import jit, object_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def add(k, amount):
    k.finish(k.argument() + amount)


def compilations_to_run(amount):
    before = jit.counts["compiled"]
    assert call(build(add, amount), 100) == 100 + amount
    return jit.counts["compiled"] - before


def test_a_kernel_is_compiled_once():
    assert [compilations_to_run(amount) for amount in (1, 1, 2, 1, 2)] == [1, 0, 1, 0, 0]


def flip_a_bit(stored, index):
    return stored[:index] + bytes([stored[index] ^ 1]) + stored[index + 1 :]


DAMAGE = {
    "empty": lambda stored: b"",
    "cut in the checksum": lambda stored: stored[:10],
    "cut in the code": lambda stored: stored[:-1],
    "flipped in the checksum": lambda stored: flip_a_bit(stored, 3),
    "flipped in the code": lambda stored: flip_a_bit(stored, 100),
    "extended": lambda stored: stored + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_object_is_replaced(folder, damage):
    compilations_to_run(1)
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compilations_to_run(1), compilations_to_run(1)] == [1, 0]


def test_an_object_under_another_kernels_name_is_refused(folder):
    compilations_to_run(1)
    (first,) = folder.iterdir()
    compilations_to_run(2)
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert [compilations_to_run(2), compilations_to_run(2)] == [1, 0]


def test_a_file_in_the_folders_place(folder):
    folder.write_text("mine")
    assert [compilations_to_run(1), compilations_to_run(1)] == [1, 1]
    assert object_cache.usage() == (0, 0)
    object_cache.clear()
    assert folder.read_text() == "mine"


def test_a_folder_in_an_objects_place(folder):
    compilations_to_run(1)
    (path,) = folder.iterdir()
    path.unlink()
    path.mkdir()
    assert compilations_to_run(1) == 1
    assert list(folder.iterdir()) == [path]


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(path, data):
        raise PermissionError(path)

    compilations_to_run(1)
    monkeypatch.setattr(Path, "write_bytes", refuse)  # permission bits would not stop root, nor Windows
    assert [compilations_to_run(amount) for amount in (1, 2, 2)] == [0, 1, 1]


def test_usage_and_clear_see_only_objects(folder):
    assert object_cache.usage() == (0, 0)
    compilations_to_run(1)
    (path,) = folder.iterdir()
    (folder / "notes.draft").write_text("mine")
    (folder / f"{path.stem}.1.2.draft").write_text("left by a process that was killed")
    assert object_cache.usage() == (1, path.stat().st_size)
    object_cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.draft"]


RACER = """
from kernel.running import build, call

def add(k, amount):
    k.finish(k.argument() + amount)

print("ready", flush=True)
input()
assert all(call(build(add, amount), 100) == 100 + amount for amount in range(20))
"""


def test_processes_share_one_cache(folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", RACER], env=environment, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    for racer in racers:
        racer.communicate(timeout=60)
    assert [racer.returncode for racer in racers] == [0, 0, 0]
    assert len(list(folder.iterdir())) == 20
    assert sum(compilations_to_run(amount) for amount in range(20)) == 0
