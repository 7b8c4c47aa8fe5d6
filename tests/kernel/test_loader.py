import os
import subprocess
import sys
from pathlib import Path

import pytest
from kernel.far_links import SYSTEMS
from kernel.running import build, call

from lamina.base import system
from lamina.base.bounded_cache import BoundedCache
from lamina.kernel import jit, loader
from lamina.kernel.ir import f32
from lamina.kernel.target import host_target

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it arranges and counts Linux's mappings")


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def scaled(k, factor):
    k.finish((k.argument().to(f32) * (factor + 0.125)).to(k.index))


@pytest.fixture
def own_loader(monkeypatch):
    jit._loader()
    fresh = loader.Loader(loader.linking_for(host_target()).uses_jit_link)
    monkeypatch.setattr(jit, "_loader", lambda: fresh)


@on_linux
def test_every_systems_objects_link_with_far_symbols_and_beside_gigabytes():
    done = python("-m", "kernel.far_links")
    assert (done.returncode, done.stdout.split()) == (0, list(SYSTEMS)), done.stderr


@on_linux
def test_unloading_gives_the_mappings_back(own_loader):
    def mappings():
        return len(Path("/proc/self/maps").read_text().splitlines())

    assert call(build(scaled, 1), 8) == 9
    before, kernels = mappings(), [build(scaled, 1) for _ in range(100)]
    assert {call(kernel, 8) for kernel in kernels} == {9}
    assert 100 < mappings() - before <= 100 * loader._MAPPINGS_PER_LIBRARY + 10
    kernels.clear()
    assert call(build(scaled, 1), 8) == 9
    assert mappings() - before < 10


def test_kernels_that_only_caches_hold_make_room_and_too_many_others_raise(own_loader, monkeypatch):
    monkeypatch.setattr(system, "most_mappings", lambda: 12)
    monkeypatch.setattr(BoundedCache, "named", {})
    cache = BoundedCache("plans", 100)
    assert [call(cache.put(n, build(scaled, 1)), 8) for n in range(10)] == [9] * 10
    held = [build(scaled, 1) for _ in range(4)]
    assert [call(kernel, 8) for kernel in held[:3]] == [9] * 3
    with pytest.raises(RuntimeError, match=r"3 kernels are in use.*vm\.max_map_count"):
        call(held[3], 8)
    del held[0]
    assert [call(kernel, 8) for kernel in held] == [9] * 3


def test_objects_for_another_linker_are_not_taken_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    function, linking = build(scaled, 1).function(host_target()), loader.linking_for(host_target())
    jit.compile_object(function, host_target())
    monkeypatch.setattr(jit, "linking_for", lambda target: linking._replace(uses_jit_link=not linking.uses_jit_link))
    jit.compile_object(function, host_target())
    assert len(list(tmp_path.iterdir())) == 2


def test_a_free_threaded_python_is_refused_by_name():
    done = python("-c", "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; import lamina")
    assert "ImportError: Lamina does not run on a free-threaded Python" in done.stderr
