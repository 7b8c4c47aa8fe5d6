"""What a study takes for granted about Python, and about Lamina's own code."""

import argparse
import asyncio
import contextlib
import dataclasses
import gc
import inspect
import sys
import threading
from types import CodeType

import pytest

import lamina
from lamina.core.recording.declarations import modes
from lamina.transforms.replay import interpreter
from lamina.transforms.replay.instructions import instructions_of
from lamina.transforms.replay.trust import Trust, trust_in


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def test_this_python_is_understood():
    assert interpreter.is_understood()


@pytest.mark.parametrize("module", [argparse, asyncio.tasks, contextlib, dataclasses])
def test_every_operand_lies_on_the_stack(module):
    for code in codes_in(compile(inspect.getsource(module), module.__name__, "exec")):
        end = interpreter.stack_start(code) + max(code.co_stacksize, 1)
        assert all(each.operands.stop <= end for each in instructions_of(code).values()), code


def test_an_unknown_python_records(monkeypatch):
    monkeypatch.setattr(interpreter, "is_understood", lambda: False)
    function, x = lamina.compile(lambda x: x + 1), lamina.ones(2)
    assert [function(x).tolist() for _ in range(4)] == [[2, 2]] * 4
    assert "frames" in lamina.explain(function, x).refusal.reason


def test_each_thread_local_setting_is_declared_or_known_not_to_matter():
    harmless = {"_Finishing", "_Keeping", "_Latest", "_Studying", "_ThisThread", "Tracing"}
    holders = [x for x in gc.get_objects() if threading.local in type(x).__mro__ and "lamina" in type(x).__module__]
    own = {type(x).__name__ for x in holders if trust_in({"__name__": type(x).__module__}) is not Trust.NEVER}
    assert own - {type(holder).__name__ for holder, _ in modes} <= harmless


def test_a_study_leaves_no_hook_behind():
    lamina.explain(lambda x: x + 1, lamina.ones(2))
    with pytest.raises(ZeroDivisionError):
        lamina.explain(lambda x: 1 / 0, lamina.ones(2))
    monitoring = getattr(sys, "monitoring", None)
    assert sys.gettrace() is None and not (monitoring and any(map(monitoring.get_tool, range(6))))
