"""`einsum` and `einsum_plan`: their arguments, and the cache of networks."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.base.bounded_cache import IdentityCache
from lamina.core.autocast import LowPrecisionProduct
from lamina.core.layout import Shape
from lamina.core.recording.symbols import has_symbols
from lamina.core.tensor import Tensor
from lamina.ops.einsum import paths
from lamina.ops.einsum.equations import EquationError, Notation, from_sublists, parse
from lamina.ops.einsum.networks import Network

_networks: IdentityCache[Network] = IdentityCache("einsums", 1024)
_EINSUM = LowPrecisionProduct("einsum")


def _network(name: str, equation: str | Notation, shapes: Sequence[Shape], optimize: Any) -> Network:
    if network := _networks.get((name, equation, optimize, *shapes)):
        return network
    # A path suits one set of sizes, so a fused body's are pinned here. A dynamic axis keeps the path of its example.
    shapes = [tuple([n if has_symbols(n) else operator.index(n) for n in shape]) for shape in shapes]
    notation = parse(equation) if isinstance(equation, str) else equation
    return _networks.put((name, equation, optimize, *shapes), Network(name, notation, shapes, optimize))


def shapes_of(name: str, operands: Sequence[Any]) -> list[Shape]:
    try:
        return [x._spec.shape for x in operands]
    except AttributeError:
        number, x = next(pair for pair in enumerate(operands) if not isinstance(pair[1], Tensor))
        raise TypeError(f"{name}: expected a tensor as operand {number}, got {type(x).__name__}") from None


def contract(name: str, equation: str | Notation, operands: Sequence[Tensor], optimize: Any = "auto") -> Tensor:
    return _network(name, equation, shapes_of(name, operands), optimize).run(operands)


def _equation_and_operands(args: tuple[Any, ...]) -> tuple[str | Notation, Sequence[Any]]:
    if len(args) < 2:
        raise EquationError("einsum: expected an equation and operands, or each operand followed by its labels")
    if isinstance(args[0], str):
        is_one_list = len(args) == 2 and isinstance(args[1], list | tuple)
        return args[0], args[1] if is_one_list else args[1:]
    paired = len(args) - len(args) % 2
    return from_sublists(args[1:paired:2], args[-1] if len(args) % 2 else None), args[:paired:2]


@shortcut
def einsum(*args: Any, optimize: Any = "auto") -> Tensor:
    """Multiply tensors along the dimensions that share a label, and sum over the labels that the output lacks.

    Call it as `einsum("ij,jk->ik", a, b)` or as `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Without an output, the result
    has the labels that appear once, in sorted order. `...` stands for dimensions that broadcast.

    Operands are multiplied two at a time, those in parentheses first: `"(ij,jk),kl->il"`. `optimize` is the name of one
    of opt_einsum's strategies, one of its optimizers, a path such as `[(1, 2), (0, 1)]`, or False for left to right.
    """
    equation, operands = _equation_and_operands(args)
    return contract(_EINSUM, equation, operands, paths.checked(optimize))


@dataclass(frozen=True)
class EinsumPlan:
    """How `einsum` would compute a result."""

    # The positions that each step takes from the list of operands, to which it appends its result.
    path: list[tuple[int, int]]
    # Multiplications and additions.
    operations: int
    # The number of elements in the largest result of a step, the last included.
    largest_intermediate: int


def einsum_plan(*args: Any, optimize: Any = "auto") -> EinsumPlan:
    """What `einsum` would do with these arguments. It computes nothing, so the operands can be on the meta device."""
    equation, operands = _equation_and_operands(args)
    network = _network(_EINSUM, equation, shapes_of("einsum_plan", operands), paths.checked(optimize))
    return EinsumPlan(paths.as_path(network.pairs), network.operations(), network.largest)
