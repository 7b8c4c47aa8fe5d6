import os
import tempfile

import pytest

# Tests compile into a folder of their own unless they are given one, so they neither need nor fill the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="lamina-tests-", ignore_cleanup_errors=True)
os.environ.setdefault("LAMINA_CACHE_DIR", _cache.name)

import lamina  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--needs-gpu", action="store_true", help="fail the tests in tests/gpu if no GPU device is present")


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(autouse=True)
def _seeded():
    lamina.manual_seed(0)


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param
