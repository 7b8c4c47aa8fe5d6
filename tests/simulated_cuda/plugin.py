"""With `-p simulated_cuda.plugin`, the `cuda` device is opened on a simulation, and every kernel is assembled."""

import pytest
from simulated_cuda.assembling import ARCHITECTURES, assemble
from simulated_cuda.driver import Driver

_driver = Driver()
_driver.install()

from simulated_cuda.cublas import Cublas  # noqa: E402

from lamina.devices import cuda  # noqa: E402
from lamina.devices.cuda import cublas  # noqa: E402
from lamina.kernel.printers import ptx  # noqa: E402
from lamina.transforms.replay import trust  # noqa: E402

_cublas, _compile_ptx = Cublas(_driver), ptx.compile_ptx


def _compile_and_note(function):
    text = _compile_ptx(function)
    _driver.sources[text] = ptx.print_nvptx(function)
    return text


cuda.has_driver, cublas.load, ptx.compile_ptx = lambda: True, _cublas.library, _compile_and_note
# The real driver is native code, which a study does not take for a user's hook.
trust._DEPENDENCIES |= {"simulated_cuda"}


def pytest_report_header():
    return "cuda is SIMULATED on the CPU: this is no run on a GPU"


@pytest.fixture(autouse=True)
def driver():
    """After each test: no rule was broken, and its kernels assemble without spilling."""
    _driver.calls.clear()
    yield _driver
    violations, _driver.violations = _driver.violations, []
    texts, _driver.loaded = _driver.loaded, []
    assert not violations, violations[0]
    assert not _driver.contexts
    for architecture in ARCHITECTURES if texts else ():
        assert {name: nbytes for name, nbytes in assemble(texts, architecture).items() if nbytes} == {}, architecture


@pytest.fixture
def blas():
    _cublas.computed.clear()
    return _cublas
