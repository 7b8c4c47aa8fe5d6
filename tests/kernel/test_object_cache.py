import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from kernel.running import build, call

from lamina.base import permissions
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


def stored(folder, number):
    return folder / f"{object_cache.key(str(number))}.kernel"


def store(number, nbytes=40_000):
    object_cache.write(object_cache.key(str(number)), bytes(nbytes))


@pytest.mark.parametrize("nbytes", [1, 40_000, 700_000, 2_000_000])
def test_the_folder_never_passes_its_limit_in_whole_blocks(folder, monkeypatch, nbytes):
    monkeypatch.setenv("LAMINA_CACHE_MB", "1")
    for number in range(300 if nbytes == 1 else 40):
        store(number, nbytes)
        assert stored(folder, number).exists() == (nbytes < 1_000_000)
        assert object_cache.usage()[0] * max(nbytes, 4096) <= 1_000_000


def test_what_was_used_longest_ago_goes_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_MB", "1")
    for number in range(20):
        store(number)
    others = [folder / name for name in ("mine.kernel", f"{'a' * 64}.1.2.draft", f"{'b' * 64}.1.2.draft")]
    for path in others:
        path.write_text("not an object")
    for age, path in enumerate([*others[:2], *[stored(folder, number) for number in reversed(range(20))]], 1):
        os.utime(path, (time.time() - age * 86_400,) * 2)
    assert object_cache.read(object_cache.key("0")) == bytes(40_000)
    for number in range(20, 30):
        store(number)
    kept = [number for number in range(30) if stored(folder, number).exists()]
    assert kept == [0, *range(kept[1], 30)] and 5 < kept[1] < 15
    assert [path.exists() for path in others] == [True, False, True]


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_MB", "1GB")
    with pytest.raises(RuntimeError, match="LAMINA_CACHE_MB=1GB"):
        store(0)


posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")


@pytest.fixture
def shared_group(monkeypatch):
    monkeypatch.setattr(permissions, "_is_own_group", lambda user, group: False)


def assert_distrusted(folder, reason):
    """The kernel that adds 1 is stored already."""
    before = sorted(folder.iterdir())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compilations_to_run(amount) for amount in (1, 1, 2)] == [1, 1, 1]
    assert len(caught) == 1 and reason in str(caught[0].message) and "LAMINA_CACHE_DIR" in str(caught[0].message)
    assert sorted(folder.iterdir()) == before


@posix
@pytest.mark.parametrize(("mode", "who"), [(0o777, "anyone"), (0o1777, "anyone"), (0o770, "its group")])
def test_a_folder_that_others_can_write_is_not_used_and_that_is_said_once(folder, shared_group, mode, who):
    compilations_to_run(1)
    folder.chmod(mode)
    assert_distrusted(folder, f"{who} can write to {folder.resolve()}")
    folder.chmod(0o755)
    assert compilations_to_run(1) == 0


@posix
def test_a_parent_that_others_can_write_counts_unless_it_is_sticky_even_behind_a_link(tmp_path, monkeypatch):
    folder = tmp_path / "open" / "between" / "cache"
    folder.mkdir(mode=0o700, parents=True)
    folder.parent.chmod(0o700)
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "link"))
    (tmp_path / "open").chmod(0o1777)
    assert [compilations_to_run(1), compilations_to_run(1)] == [1, 0]
    (tmp_path / "open").chmod(0o777)
    assert_distrusted(folder, f"anyone can write to {tmp_path.resolve() / 'open'},")


@posix
def test_another_users_file_is_exposed(tmp_path):
    status = os.stat_result((0o100644, 1, 1, 1, os.geteuid() + 54_321, 0, 0, 0, 0, 0))
    assert permissions.exposure(tmp_path, status) == f"{tmp_path} belongs to another user"


@posix
def test_a_file_that_others_can_write_is_replaced(folder):
    compilations_to_run(1)
    (path,) = folder.iterdir()
    path.chmod(0o666)
    assert [compilations_to_run(1), compilations_to_run(1)] == [1, 0]


@posix
@pytest.mark.parametrize("umask", [0o002, 0])
def test_what_is_made_under_a_lax_umask_is_trusted(tmp_path, monkeypatch, shared_group, umask):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "new" / "parents" / "cache"))
    before = os.umask(umask)
    try:
        assert [compilations_to_run(1), compilations_to_run(1)] == [1, 0]
    finally:
        os.umask(before)


@posix
@pytest.mark.parametrize(
    ("name", "members", "is_own"), [("ada", [], True), ("ada", ["bob"], False), ("lab", [], False)]
)
def test_a_group_of_one_is_no_other_user(tmp_path, monkeypatch, name, members, is_own):
    monkeypatch.setattr("pwd.getpwuid", lambda user: SimpleNamespace(pw_name="ada", pw_gid=4321))
    monkeypatch.setattr("grp.getgrgid", lambda group: SimpleNamespace(gr_name=name, gr_mem=members))
    monkeypatch.setattr(permissions, "_is_own_group", permissions._is_own_group.__wrapped__)
    status = os.stat_result((0o40775, 1, 1, 1, os.geteuid(), 4321, 0, 0, 0, 0))
    assert (permissions.exposure(tmp_path, status) is None) == is_own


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
