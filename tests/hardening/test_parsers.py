"""Whatever a parser is given, it gives a right result or its own error, in little time and memory."""

import re

import pytest
from hardening.fuzzers import FUZZERS
from hardening.processes import run_module


@pytest.mark.parametrize("name", FUZZERS)
def test_fuzzing(name, tmp_path):
    """To repeat a case, see `fuzzing.py`."""
    *cases, summary = run_module("hardening.fuzzing", tmp_path, name).splitlines()
    assert [case for case in cases if "FAILED" in case] == []
    assert re.fullmatch(r"[1-9]\d* accepted, [1-9]\d* refused, 0 failed", summary)


def test_small_inputs_that_ask_for_endless_work(tmp_path):
    assert run_module("hardening.endless", tmp_path).splitlines()[-1] == "all refused"
