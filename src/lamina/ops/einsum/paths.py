"""The order in which operands are multiplied, two at a time.

A *path* is NumPy's and opt_einsum's: each step names positions in a list, from which it removes its operands and to
which it appends its result. In *pairs*, a tensor keeps its number: the operands come first, then each step's result.
"""

from __future__ import annotations

import operator
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, SupportsIndex, TypeAlias

from lamina.ops.einsum.equations import EquationError, Term

Pair: TypeAlias = tuple[int, int]
Path: TypeAlias = Sequence[Sequence[int]]
Labels: TypeAlias = frozenset[int]

_STRATEGIES = ("auto", "auto-hq", "greedy", "random-greedy", "random-greedy-128", "dp", "branch-1")
# These searches take minutes with more operands than this.
_EXHAUSTIVE = {"optimal": 10, "branch-all": 12, "branch-2": 16}
# Beyond this many operands, opt_einsum's "auto" is greedy. A greedy path of more than `_COSTLY` multiplications is
# worth random trials, which handle `_TRIED_OPERANDS` in all: a count and not a time, so that the path is repeatable.
_GREEDY_FROM, _COSTLY, _TRIED_OPERANDS = 14, 10**9, 1600


def checked(optimize: Any) -> Any:
    """`optimize` in a form that can key a cache: a strategy's name, False, a function, or a path of tuples."""
    if isinstance(optimize, list | tuple):
        # NumPy's paths begin with a word.
        steps = optimize[1:] if optimize and isinstance(optimize[0], str) else optimize
        try:
            hash(path := tuple(map(tuple, steps)))
        except TypeError:
            raise TypeError("einsum: a path must be a list of tuples of positions, as in [(1, 2), (0, 1)]") from None
        return path
    if isinstance(optimize, str):
        if optimize not in _STRATEGIES and optimize not in _EXHAUSTIVE:
            known = ", ".join([*_STRATEGIES, *_EXHAUSTIVE])
            raise EquationError(f"einsum: there is no strategy {optimize!r}; expected a path or one of {known}")
    elif not isinstance(optimize, bool) and not callable(optimize):
        raise TypeError(f"einsum: optimize must be a strategy's name or a path, got {type(optimize).__name__}")
    return "auto" if optimize is True else optimize


class _Tree:
    """The products chosen so far, and the labels of every tensor."""

    def __init__(self, inputs: Sequence[Iterable[int]], output: Iterable[int]) -> None:
        self.labels = [frozenset(term) for term in inputs]
        self.pairs: list[Pair] = []
        # How many tensors that are yet to be multiplied have each label. The output counts as one.
        self._holders = Counter([label for term in (*inputs, output) for label in term])

    def multiply(self, a: int, b: int) -> int:
        left, right = self.labels[a], self.labels[b]
        self._holders.subtract(left & right)
        self.labels.append(frozenset([label for label in left | right if self._holders[label] > 1]))
        self.pairs.append((a, b))
        return len(self.labels) - 1

    def follow(self, tensors: Sequence[int], path: Path) -> int:
        """Multiply some tensors into one. A step of more than two goes from left to right."""
        left = list(tensors)
        for number, step in enumerate(path):
            positions = sorted({operator.index(position) for position in step if isinstance(position, SupportsIndex)})
            if not positions or len(positions) < len(step) or positions[0] < 0 or positions[-1] >= len(left):
                raise EquationError(
                    f"einsum: step {number} of the path is {step}; expected different positions, 0 to {len(left) - 1}"
                )
            result, *others = [left.pop(position - taken) for taken, position in enumerate(positions)]
            for other in others:
                result = self.multiply(result, other)
            left.append(result)
        if len(left) > 1:
            raise EquationError(f"einsum: the path ends with {len(left)} tensors left to multiply")
        return left[0]

    def search(self, tensors: Sequence[int], sizes: Sequence[int], strategy: Any) -> int:
        if len(tensors) <= 2 or strategy is False:
            return self.follow(tensors, [range(len(tensors))])
        if len(tensors) > (limit := _EXHAUSTIVE.get(strategy, len(tensors))):
            raise EquationError(
                f"einsum: the strategy {strategy!r} takes at most {limit} operands, got {len(tensors)}; try 'auto-hq'"
            )
        inputs = [self.labels[tensor] for tensor in tensors]
        inside = Counter([label for labels in inputs for label in labels])
        output = frozenset([label for label, count in inside.items() if self._holders[label] > count])
        return self.follow(tensors, _find(inputs, output, {label: sizes[label] or 1 for label in inside}, strategy))


def _multiplications(inputs: Sequence[Labels], output: Labels, sizes: dict[int, int], path: Path) -> int:
    tree = _Tree(inputs, output)
    tree.follow(range(len(inputs)), path)
    return sum([prod([sizes[label] for label in tree.labels[a] | tree.labels[b]]) for a, b in tree.pairs])


def _find(inputs: Sequence[Labels], output: Labels, sizes: dict[int, int], strategy: Any) -> Path:
    import opt_einsum

    find = strategy if callable(strategy) else opt_einsum.paths.get_path_fn(strategy)
    users_state = random.getstate()  # random trials seed Python's own generator
    try:
        path, trials = find(inputs, output, sizes, None), min(_TRIED_OPERANDS // len(inputs), 32)
        is_greedy = strategy == "auto" and len(inputs) > _GREEDY_FROM
        if is_greedy and trials > 1 and _multiplications(inputs, output, sizes, path) > _COSTLY:
            tried = opt_einsum.RandomGreedy(max_repeats=trials)(inputs, output, sizes, None)
            return min(path, tried, key=partial(_multiplications, inputs, output, sizes))
        return path
    finally:
        random.setstate(users_state)


def choose_pairs(
    inputs: Sequence[Term], output: Term, sizes: Sequence[int], groups: Sequence[range], optimize: Any
) -> tuple[list[Pair], list[Labels]]:
    """The products, and the labels of every tensor. Each label must be in two terms at least, and once in each."""
    tree = _Tree(inputs, output)
    if isinstance(optimize, tuple):
        if groups:
            raise EquationError("einsum: parentheses and a path both fix the order; give one of them")
        tree.follow(range(len(inputs)), optimize)
    else:
        # Each tensor that is yet to be multiplied, by its first operand.
        left = {number: number for number in range(len(inputs))}
        for group in (*groups, range(len(inputs))):
            left[group[0]] = tree.search([left.pop(number) for number in group if number in left], sizes, optimize)
    return tree.pairs, tree.labels


def as_path(pairs: Sequence[Pair]) -> list[Pair]:
    left, path = list(range(len(pairs) + 1)), []
    for result, (a, b) in enumerate(pairs, len(left)):
        first, second = sorted((left.index(a), left.index(b)))
        del left[second], left[first]
        left.append(result)
        path.append((first, second))
    return path
