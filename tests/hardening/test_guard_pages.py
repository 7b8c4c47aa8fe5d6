"""No kernel touches a byte before or after any of its buffers."""

import signal

import pytest
from devices.test_targets import CHOICES, unnamed
from hardening.processes import run_module
from test_processes import start

from lamina.kernel.target import select_target

# Each set of tiles and tails that this machine can run, and the choice that asks for it.
DISTINCT = {unnamed(select_target(choice)): choice for choice in ["", *CHOICES]}.values()


@pytest.mark.parametrize("choice", DISTINCT)
def test_every_kernel_on_ragged_sizes(choice):
    assert run_module("hardening.ragged", LAMINA_CPU=choice) == select_target(choice).name


@pytest.mark.parametrize("offset", [-1, 1])
def test_the_fences_catch_one_byte_either_way(offset, pytestconfig):
    script = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path.insert(0, {str(pytestconfig.rootpath / "tests")!r})
    from hardening import fences
    fences.install()
    x = lamina.ones(13, dtype=lamina.uint8)
    print((x + x).sum().item(), flush=True)
    x._offset = {offset}
    x + x
    """
    with start(script) as process:
        assert (process.communicate()[0], process.returncode) == ("26\n", -signal.SIGSEGV)
