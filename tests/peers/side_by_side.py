"""Evaluates one expression with Lamina and with PyTorch, on the same named operands, and compares what happens."""

import builtins
import re
import warnings

import numpy as np
import torch
from support import largest

import lamina

INF, NAN = float("inf"), float("nan")


def _normal(seed, *shape):
    return np.array(np.random.default_rng(seed).standard_normal(shape))


def _complex(seed, *shape):
    return np.array(_normal(seed, *shape) + 1j * _normal(seed + 100, *shape))


def _unit(seed, *shape):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape)


# Each is float64, complex128, int64 or bool, unless a dtype follows.
OPERANDS = {
    **{name: _normal(seed, 3, 4) for seed, name in enumerate("xyz")},
    "u": _unit(3, 3, 4),
    "u2": _unit(4, 3, 4),
    "xt": _normal(5, 4, 3).T,
    "m": _normal(6, 4, 5),
    "v": _normal(7, 4),
    "w": _normal(8, 4),
    "pos": _unit(9, 4),
    "pos2": _unit(10, 4),
    "col": _normal(11, 3, 1),
    "s": _normal(12),
    "e": _normal(13, 0, 4),
    "cube": _normal(14, 2, 4, 5),
    "cube2": _normal(15, 2, 4, 5),
    "image": _normal(16, 2, 4, 5, 6),
    "volume": _normal(17, 1, 2, 3, 4, 3),
    "filters": _normal(18, 4, 4, 2, 3),
    "kinks": np.array([-6.0, -3, -1, -0.5, 0, 0, 0.5, 1, 3, 6, 6]),
    "odd": np.array([-INF, -700, -25, 0, 25, 700, INF, NAN]),
    "far": (np.array([-700, -120, -25, 0, 25, 120, 700.0]), "float32"),
    "f": (_normal(19, 3, 4), "float32"),
    "fv": (_unit(20, 4), "float32"),
    "h": (_normal(21, 3, 4), "float16"),
    "bf": (_normal(22, 3, 4), "bfloat16"),
    "c": _complex(23, 3, 4),
    "c2": _complex(24, 3, 4),
    "cv": _complex(25, 4),
    "cs": _complex(26),
    "cf": (_complex(27, 3, 4), "complex64"),
    "i": np.array([[3, -7, 0, 2], [1, 5, -2, 2], [-4, 0, 9, 1]]),
    "j": (np.array([2, -3, 1, 5]), "int32"),
    "u8": (np.array([0, 3, 200, 255]), "uint8"),
    "n": np.array(2),
    "b": np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]], bool),
    "rows": np.array([2, 0, 2, 1]),
    "labels": np.array([3, 0, 2]),
    "grid": np.array([[0, 3, 1, 1, 2], [2, 2, 0, 3, 1]]),
    "picks": np.array([[2, 0], [1, 3], [0, 1]]),
}


class Scope(dict):
    """Makes each operand when it is first named. Floats are results of `leaves`, so they may be written in place."""

    def __init__(self, t, device):
        super().__init__(t=t, F=t.nn.functional, INF=INF, NAN=NAN, np=np)
        self.t, self.device, self.leaves = t, device if t is lamina else "cpu", {}

    def constant(self, values):
        return self.t.from_numpy(values.copy(order="K")).to(self.device)

    def __missing__(self, name):
        values, dtype = OPERANDS[name] if isinstance(OPERANDS[name], tuple) else (OPERANDS[name], None)
        operand = self.constant(values).to(getattr(self.t, dtype or values.dtype.name))
        if operand.is_floating_point() or operand.is_complex():
            self.leaves[name] = operand.requires_grad_()
            operand = operand.clone()
        self[name] = operand
        return operand

    def run(self, program):
        """Run statements that are separated by semicolons, and give the values of the last."""
        *statements, last = program.split("; ")
        with warnings.catch_warnings(action="ignore"):
            exec("\n".join(statements), {}, self)
            result = eval(last, {}, self)
        return list(result) if isinstance(result, tuple | list) else [result]

    def weights(self, like):
        return self.constant((_complex if like.is_complex() else _normal)(99, *like.shape)).to(like.dtype)

    def gradients(self, results, order=1):
        """Of a sum that weights each element differently, by the leaves. One that is missing counts as zero."""
        tracked = [x for x in results if getattr(x, "requires_grad", False)]
        if not tracked:
            return []
        weights = list(map(self.weights, tracked))
        leaves = [self.leaves[name] for name in sorted(self.leaves)]
        found = self.t.autograd.grad(tracked, leaves, weights, allow_unused=True, create_graph=order > 1)
        found = [self.t.zeros_like(leaf) if x is None else x for x, leaf in zip(found, leaves)]
        return found if order == 1 else self.gradients([x * leaf for x, leaf in zip(found, leaves)], order - 1)


def programs(text):
    """Programs are separated by line ends, and by bars with two spaces on each side."""
    return [program.strip() for line in text.strip().splitlines() for program in line.split("  |  ") if program]


def _dtype(x):
    return str(x.dtype).split(".")[1]


def _strides(x):
    return [stride for stride, size in zip(x.stride(), x.shape) if size > 1 and x.numel()]


def assert_same(ours, theirs, tolerance, *, strides=False, scale=0):
    """Small values must agree in proportion to the largest of them, or to the `scale` of terms that cancel."""
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        assert (_dtype(a), tuple(a.shape)) == (_dtype(b), tuple(b.shape))
        assert not strides or _strides(a) == _strides(b)
        got, want = ((x.double() if x.is_floating_point() else x).numpy(force=True) for x in (a, b))
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(largest(want, scale), 1))


def tolerance_for(program, *tensors):
    if "hardsigmoid" in program:  # PyTorch's slope is a sixth in float32, whatever the dtype
        tensors += (torch.zeros(()),)
    tolerances = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "complex64": 2e-5}
    return max([tolerances.get(_dtype(x), 1e-9) for x in tensors if isinstance(x, torch.Tensor)], default=0)


def compare(program, device="reference", *, order=1):
    """Values, dtypes, strides and gradients agree. An `order` of 0 leaves the gradients out."""
    ours, theirs = Scope(lamina, device), Scope(torch, device)
    results, expected = ours.run(program), theirs.run(program)
    tolerance = tolerance_for(program, *expected, *theirs.leaves.values())
    assert_same(results, expected, tolerance, strides=True)
    if order:
        assert_same(ours.gradients(results, order), theirs.gradients(expected, order), tolerance)


def compare_error(program, device="reference"):
    """Both raise, and Lamina's error is of the built-in class that PyTorch's is."""
    errors = []
    for t in (torch, lamina):
        try:
            Scope(t, device).run(program)
        except Exception as error:
            errors.append(error)
        else:
            raise AssertionError(f"{t.__name__} raises nothing")
    expected = next(kind for kind in type(errors[0]).__mro__ if hasattr(builtins, kind.__name__))
    # PyTorch reports a dtype that it has no kernel for as not implemented, which is a kind of RuntimeError.
    expected = RuntimeError if re.search("not implemented for|support.* complex", str(errors[0])) else expected
    assert isinstance(errors[1], expected), errors
