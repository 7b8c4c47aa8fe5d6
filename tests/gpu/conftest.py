"""Every test here runs on each GPU device that this machine has. `make test-gpu` fails if it has none."""

import pytest
from devices import comparing

import lamina
from lamina.core.device import is_available, openers


@pytest.fixture(autouse=True, params=sorted(openers))
def device(request, monkeypatch):
    if not is_available(request.param):
        if request.config.getoption("needs_gpu") and not any(map(is_available, openers)):
            lamina.empty(0, device=request.param)  # which says what to install
        pytest.skip(f"there is no {request.param} device")
    monkeypatch.setattr(comparing, "tested", lamina.device(request.param))
    yield request.param
    comparing.tested.synchronize()  # so that an error is the failure of the test that caused it
