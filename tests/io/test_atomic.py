import errno
import os
import stat
import subprocess
import sys

import pytest

from lamina.base import system
from lamina.io.atomic import write_atomically

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links and pipes")


@pytest.fixture(params=["unnamed", "named", "unlinkable"])
def old(request, tmp_path, monkeypatch):
    """An existing file, on a system that has unnamed temporary files, has none, or cannot name them."""

    def refuse(*_):
        raise PermissionError

    if request.param == "named":
        monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    if request.param == "unlinkable":
        monkeypatch.setattr(system, "give_name", refuse)
    (tmp_path / "model.pt").write_bytes(b"old")
    return tmp_path / "model.pt"


def write_new(file):
    file.write(b"new")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_leaves_the_old_file_and_nothing_else(old, failure):
    def fail(file):
        file.write(bytes(100_000))
        raise failure

    with pytest.raises(type(failure)) as raised:
        write_atomically(old, fail)
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"old", [old.name])
    assert raised.type is KeyboardInterrupt or old.name in str(raised.value)


@posix_only
def test_permissions_and_links_are_kept(old):
    old.chmod(0o640)
    link = old.with_name("latest.pt")
    link.symlink_to(old.name)
    write_atomically(link, write_new)
    assert link.is_symlink()
    assert (old.read_bytes(), stat.S_IMODE(old.stat().st_mode)) == (b"new", 0o640)
    assert sorted(os.listdir(old.parent)) == [link.name, old.name]


def test_a_new_file_has_the_usual_permissions(old):
    write_atomically(new := old.with_name("new.pt"), write_new)
    assert (new.read_bytes(), new.stat().st_mode) == (b"new", old.stat().st_mode)


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, write_new)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(RuntimeError, match="nowhere does not exist"):
        write_atomically(tmp_path / "nowhere" / "model.pt", write_new)


def test_a_process_that_dies_leaves_the_old_file(tmp_path):
    (old := tmp_path / "model.pt").write_bytes(b"old")
    code = "import os, sys; from lamina.io.atomic import write_atomically as w; w(sys.argv[1], lambda _: os._exit(7))"
    assert subprocess.run([sys.executable, "-c", code, old]).returncode == 7
    assert old.read_bytes() == b"old"
    if (descriptor := system.open_unnamed(tmp_path)) is not None:
        os.close(descriptor)
        assert os.listdir(tmp_path) == [old.name]
