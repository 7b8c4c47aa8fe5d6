"""Running one program twice, eagerly and compiled, and comparing all that it sees."""

import types
from collections import deque

import numpy as np
from transforms.replay.counting import paths_taken

import lamina

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, lamina.dtype, lamina.Size)


class Twin:
    """One of the two runs. It keeps every object that it has seen, and so notices one that comes twice."""

    def __init__(self, compile):
        self.compile, self.seen = compile, []
        self._compiled, self._numbers = {}, {}

    def call(self, function, /, *args, **kwargs):
        """Call a function once, and see its result or its error."""
        if function not in self._compiled:
            self._compiled[function] = self.compile(function)
        try:
            result = self._compiled[function](*args, **kwargs)
        except (RuntimeError, ValueError, LookupError, AssertionError) as error:
            self.seen.append((f"{len(self.seen)}: error", f"{type(error).__name__}: {error}"))
            return None
        self.see(result)
        return result

    def repeat(self, function, /, *args, **kwargs):
        """The first call may set things up and the second is studied, so the last ones can be replayed."""
        return [self.call(function, *args, **kwargs) for _ in range(5)][-1]

    def see(self, *values):
        for x in values:
            self.seen += self._described(x, str(len(self.seen)), set())

    def _number(self, x):
        return self._numbers.setdefault(id(x), (len(self._numbers), x))[0]

    def _described(self, x, path, visited):
        if isinstance(x, _PLAIN):
            yield path, (type(x).__name__, repr(x))
            return
        yield path, (type(x).__name__, None if isinstance(x, tuple) else self._number(x))
        if id(x) in visited or (callable(x) and not isinstance(x, lamina.Tensor)):
            return
        visited |= set() if isinstance(x, tuple) else {id(x)}
        if isinstance(x, lamina.Tensor):
            yield f"{path} layout", (x.dtype, x.shape, x.stride(), x.storage_offset(), self._number(x._storage))
            yield f"{path} history", (x.requires_grad, repr(x.grad_fn), x._version)
            yield f"{path} values", np.array(x.detach().resolve_conj().tolist())
            yield from self._described(x.grad, f"{path}.grad", visited)
        elif isinstance(x, np.ndarray):
            yield f"{path} values", x.copy()
        for name, part in _parts(x):
            yield from self._described(part, f"{path}{name}", visited)


def _parts(x):
    if isinstance(x, dict):
        yield from [(f"[{'tensor' if isinstance(key, lamina.Tensor) else key}]", value) for key, value in x.items()]
    elif isinstance(x, list | tuple | deque | set | frozenset):
        yield from [(f"[{n}]", each) for n, each in enumerate(sorted(x) if isinstance(x, set | frozenset) else x)]
    if not isinstance(x, types.ModuleType):
        yield from [(f".{name}", value) for name, value in getattr(x, "__dict__", {}).items()]
        yield from [
            (f".{name}", getattr(x, name, None)) for name in vars(type(x)).get("__slots__", ()) if name[0] != "_"
        ]


def compare(program, tolerance=1e-4):
    """Run `program(twin)` both ways, and give the number of calls that were replayed."""
    twins = Twin(lambda function: function), Twin(lamina.compile)
    with paths_taken() as taken:
        for twin in twins:
            lamina.manual_seed(1234)
            program(twin)
    for (path, eager), (other_path, compiled) in zip(twins[0].seen, twins[1].seen):
        message = f"eager has {eager} at {path}, and compiled has {compiled} at {other_path}"
        assert path == other_path, message
        if isinstance(eager, np.ndarray):
            assert np.allclose(compiled, eager, tolerance, tolerance, equal_nan=True), message
        else:
            assert compiled == eager, message
    assert len(twins[0].seen) == len(twins[1].seen)
    return taken.count("replayed")
