"""Small models and training steps, and comparing them with their eager twins."""

import copy

from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler.lazy_recorder import LazyRecorder
from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.runtime import programs, run
from lamina.devices.cpu.lowering import lower
from lamina.nn import functional as F


def mlp(device="reference"):
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)).double().to(device)


def batch(seed=0, size=6, device="reference"):
    labels = lamina.tensor([(n + seed) % 3 for n in range(size)], device=device)
    return draw(size, 4, seed=seed, device=device), labels


class Trainer:
    def __init__(self, model, optimizer=lamina.optim.SGD, **settings):
        self.model, self.optimizer = model, optimizer(model.parameters(), **{"lr": 0.1} | settings)

    def step(self, x, labels):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def twins(model, **settings):
    return Trainer(model, **settings), Trainer(copy.deepcopy(model), **settings)


def assert_same_state(actual, expected):
    assert actual.state_dict().keys() == expected.state_dict().keys()
    for name, value in expected.state_dict().items():
        assert_close(actual.state_dict()[name], value, 1e-7)


def assert_same_gradients(actual, expected):
    """The gradient of a bias before a normalization is zero but for rounding, so the others' size sets a scale."""
    scale = 1e-3 * max([x.grad.abs().max().item() for x in expected.parameters() if x.grad is not None], default=0)
    for got, wanted in zip(actual.parameters(), expected.parameters(), strict=True):
        assert (got.grad is None) == (wanted.grad is None)
        if wanted.grad is not None:
            assert_close(got.grad, wanted.grad, scale=scale)


class Compilation:
    """One call, compiled afresh: its result, the graph after each pass, and the program."""

    def __init__(self, function, *arguments, without=()):
        self.graphs, self.options = {}, Options(frozenset(without))
        with LazyRecorder(self._run).recording():
            self.result = function(*arguments)

    def _run(self, segment, arguments, created):
        self.program = Program(segment, self.options, self.graphs.__setitem__)
        return self.program.attempt(arguments, created)

    def names(self, after):
        """The primitives in the graph after a pass."""
        return [node.primitive.name for node in self.graphs[after].nodes]

    @property
    def calls(self):
        return self.program.schedule.calls

    @property
    def lowered(self):
        return lower(self.program.schedule)


class Recording:
    """One call, with blocks or without: its result, what it recorded, and how many ops it recorded one by one."""

    def __init__(self, function, *arguments, takes_blocks=True):
        self.segments, self.single_ops = [], 0
        recorder = LazyRecorder(self._run)
        recorder.takes_blocks, execute = takes_blocks, recorder.execute

        def counted(plan, operands):
            self.single_ops += 1
            return execute(plan, operands)

        recorder.execute = counted
        with recorder.recording():
            self.result = function(*arguments)

    def _run(self, segment, arguments, created):
        self.segments.append((segment, [x._spec if isinstance(x, lamina.Tensor) else x for x in arguments]))
        return run(Options(), segment, arguments, created)


def assert_blocks_change_nothing(function, *, has_blocks=True):
    """`function()` makes its own tensors and gives a list of tensors and numbers, which must be eager code's."""
    expected, plain = function(), Recording(function, takes_blocks=False)
    for attempt in range(3):  # a key is noted, then its block is made, and then found
        recording = Recording(function)
        assert recording.segments == plain.segments
        assert not attempt or (recording.single_ops < plain.single_ops) == has_blocks
        for got, wanted in zip(recording.result, expected, strict=True):
            if isinstance(wanted, lamina.Tensor):
                assert_close(got, wanted)
                assert (got.stride(), got._version) == (wanted.stride(), wanted._version)
            else:
                assert got == wanted


def programs_made():
    return programs.statistics().misses
