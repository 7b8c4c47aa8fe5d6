"""Evaluates an expression on operands of mixed dtypes, with values near their limits, beside PyTorch."""

import re
import warnings

import numpy as np
import torch

import lamina

# Most products and many sums of a row's values do not fit its dtype. The values themselves are exact in it.
VALUES = {
    "bool": [1, 0, 1, 1, 0, 1],
    "uint8": [200, 100, 3, 255, 17, 130],
    "int8": [100, -128, 3, 127, -17, 90],
    "int16": [30000, -32768, 3, 300, -17, 20000],
    "int32": [2_000_000_000, -70000, 3, 300, -17, 100_000],
    "int64": [5_000_000_000, -70000, 3, 300, -17, 257],
    "float16": [300, -400, 0.375, 60000, -2.5, 1025],
    "bfloat16": [256, -70144, 0.625, 3, -1.5, 1024],
    "float32": [257.25, -70001, 0.3125, 100_001, -2.75, 2049],
    "float64": [257.125, -70003, 0.4375, 2**24 + 1, -3.25, 4097],
    "complex64": [257 + 3j, -300j, 0.25, 70001 - 1j, -2.5 + 1j, 5],
}
NUMBERS = {"True": True, "2": 2, "-3": -3, "300": 300, "0.3": 0.3, "70000.5": 70000.5, "2j": 2j}
ROUNDING = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 1e-5, "complex64": 1e-5}


def _operand(t, kind, position, is_exact):
    """A `kind` is a dtype for six elements, a dtype and `()` for a 0-d tensor, or a number."""
    if kind in NUMBERS:
        return NUMBERS[kind]
    name = kind.removesuffix("()")
    values = VALUES[name][position:] + VALUES[name][:position]
    dtype = getattr(t, name) if not is_exact else t.complex128 if "complex" in name else t.float64
    return t.tensor(values if name == kind else values[0], dtype=dtype, device="reference" if t is lamina else "cpu")


def _evaluated(t, program, kinds, is_exact=False):
    """The dtype and the values of each result, or the error."""
    scope = {name: _operand(t, kind, n, is_exact) for n, (name, kind) in enumerate(zip("abc", kinds))}
    device = "reference" if t is lamina else "cpu"
    scope |= {"t": t, "F": t.nn.functional, "m": lambda x: x.view(2, 3)}
    scope |= {"ints": lambda *values: t.tensor(values, device=device)}
    # Values between 0 and 1, and of a few units, in the dtype of `x`.
    scope |= {"unit": lambda x: ((x.double().abs() % 7 + 1).floor() / 8).to(x.dtype)}
    scope |= {"small": lambda x: (x.double() % 7).floor().to(x.dtype)}
    try:
        with warnings.catch_warnings(action="ignore"):
            results = eval(program, scope)
    except Exception as error:
        return error
    results = results if isinstance(results, tuple | list) else [results]
    results = [x if isinstance(x, t.Tensor) else t.tensor(x) for x in results]
    return [(str(x.dtype).split(".")[1], np.array(x.tolist())) for x in results]


def _rounded(values, dtype):
    """Floats become infinite where they do not fit `dtype`."""
    return (
        torch.tensor(values).to(getattr(torch, dtype)).double().numpy()
        if values.dtype.kind == "f" and "float" in dtype
        else values
    )


def _agrees(dtype, got, want):
    if got.dtype.kind in "biu":
        return got == want
    tolerance = ROUNDING.get(dtype, 1e-9)
    with np.errstate(all="ignore"):
        return np.isclose(got, want, tolerance, tolerance / 8, equal_nan=True)


def disagreement(program, kinds):
    """What is wrong with Lamina's result: None if nothing is, and `NotImplemented` if PyTorch gives none.

    It must have PyTorch's dtype. Each element must be PyTorch's, or else what PyTorch gives for float64 operands, since
    Lamina rounds less often.
    """
    if isinstance(theirs := _evaluated(torch, program, kinds), Exception):
        return NotImplemented
    if isinstance(ours := _evaluated(lamina, program, kinds), Exception):
        return f"raises {ours!r}"
    for n, ((dtype, got), (expected_dtype, want)) in enumerate(zip(ours, theirs, strict=True)):
        if (dtype, got.shape) != (expected_dtype, want.shape):
            return f"gives {dtype}{got.shape}, not {expected_dtype}{want.shape}"
        if (is_right := _agrees(dtype, got, want)).all():
            continue
        exact = _evaluated(torch, program, kinds, is_exact=True)
        exact = want if isinstance(exact, Exception) else exact[n][1]
        exact = _rounded(exact, dtype)
        if not (is_right := is_right | _agrees(dtype, got, exact)).all():
            return f"gives {got[~is_right][:3]}, not {want[~is_right][:3]} or {exact[~is_right][:3]}"
    return None


def mixtures(program, pairs):
    """Each way to hand the two kinds of each pair to the operands that a program names."""
    count = len(set(re.findall(r"\b[abc]\b", program)))
    ways = {1: [(0,), (1,)], 2: [(0, 1), (1, 0)], 3: [(0, 1, 1), (1, 0, 0), (0, 0, 1), (1, 1, 0), (0, 1, 0), (1, 0, 1)]}
    return list(dict.fromkeys(tuple(pair[n] for n in way) for pair in pairs for way in ways[count]))
