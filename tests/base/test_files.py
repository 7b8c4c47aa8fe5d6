import mmap
import os

import pytest

from lamina.base.files import locked, map_file


@pytest.mark.parametrize(("access", "expected"), [(mmap.ACCESS_COPY, b"abcd"), (mmap.ACCESS_WRITE, b"Xbcd")])
def test_a_mapping_outlives_its_descriptor_and_takes_no_other(tmp_path, access, expected):
    (path := tmp_path / "a").write_bytes(b"abcd")
    with open(path, "r+b") as file:
        os.close(lowest_free := os.dup(file.fileno()))
        mapping = map_file(file.fileno(), 3, access)
        os.close(still_free := os.dup(file.fileno()))
    mapping[:1] = b"X"
    assert (mapping[:], path.read_bytes(), still_free) == (b"Xbc", expected, lowest_free)


def test_what_cannot_be_mapped_is_refused(tmp_path):
    (path := tmp_path / "a").write_bytes(b"abcd")
    with open(path, "rb") as file:
        with pytest.raises((ValueError, OSError)):
            map_file(file.fileno(), 5, mmap.ACCESS_READ)
        with pytest.raises(PermissionError):
            map_file(file.fileno(), 4, mmap.ACCESS_WRITE)


def test_a_lock_has_one_holder_and_leaves_no_file(tmp_path):
    with locked(tmp_path / "lock"), pytest.raises(BlockingIOError), locked(tmp_path / "lock"):
        pass
    assert os.listdir(tmp_path) == []
