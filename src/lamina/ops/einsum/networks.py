"""An einsum of operands of known shapes, as an op that is made of pairwise contractions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

from lamina.autodiff.tape.recording import edge_of
from lamina.base.system import usable_memory
from lamina.compiler.capture import Capture
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import NO_PARAMS, Op, dispatch, state, unobserved
from lamina.core.errors import OutOfMemoryError
from lamina.core.graphs.graph import Graph
from lamina.core.layout import Shape
from lamina.core.primitives.products import Labels
from lamina.core.recording.symbols import example_of, has_symbols
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.ops.einsum.equations import Notation, Term, resolve
from lamina.ops.einsum.orders import choose_orders
from lamina.ops.einsum.paths import choose_pairs


def _renumbered(*terms: Term) -> Labels:
    """Labels from zero, so that steps of one pattern share their plans and derivatives."""
    numbers: dict[int, int] = {}
    a, b, result = (tuple([numbers.setdefault(label, len(numbers)) for label in term]) for term in terms)
    return a, b, result


def _permuted(x: Tensor, term: Sequence[int], wanted: Sequence[int]) -> Tensor:
    return x if term == wanted else p.permute(x, order=tuple(map(term.index, wanted)))


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x._spec.shape == shape else p.reshape(x, shape=shape)


class Network(Op):
    """Each operand first loses its dimensions of size 1, its repeated labels, and the labels that only it has."""

    is_composite = True

    def __init__(self, name: str, notation: Notation, given: Sequence[Shape], optimize: Any) -> None:
        shapes = [tuple(map(example_of, shape)) for shape in given]
        written, output, self.sizes = resolve(notation, shapes)
        self.name, self._is_dynamic = name, has_symbols(tuple(given))
        self._output = tuple([label for label in output if self.sizes[label] != 1])
        squeezed = [tuple([x for x, size in zip(term, shape) if size != 1]) for term, shape in zip(written, shapes)]
        holders = Counter([label for term in (*squeezed, self._output) for label in set(term)])
        inputs = [tuple([label for label in dict.fromkeys(term) if holders[label] > 1]) for term in squeezed]
        self._to_simplify = {n: squeezed[n] for n, term in enumerate(inputs) if len(term) != len(shapes[n])}

        self.pairs, labels = choose_pairs(inputs, self._output, self.sizes, notation.groups, optimize)
        self.terms = choose_orders(inputs, self._output, self.sizes, self.pairs, labels)
        self._steps = [
            (a, b, {"labels": _renumbered(self.terms[a], self.terms[b], result), "name": name})
            for (a, b), result in zip(self.pairs, self.terms[len(inputs) :])
        ]
        # The elements of each product's result, and the most that must be in memory at once.
        counts = [prod(self.shape_of(term)) for term in self.terms[len(inputs) :]]
        self._peak, live, held = 0, 0, [0] * len(inputs) + counts
        for (a, b), count in zip(self.pairs, counts):
            self._peak = max(self._peak, live + count)
            live += count - held[a] - held[b]
        self._total, self.largest = sum(counts), max(counts, default=prod(self.shape_of(output)))
        self._sums = any(label not in self._output for term in squeezed for label in term)
        summed = [label for term in written for label in set(term) if label not in output]
        self._only_adds = 0 < len(summed) == len(set(summed))  # no two operands share a label that is summed
        if self._is_dynamic:
            self.sizes = _symbolic_sizes(written, given, self.sizes)
        self.shape = self.shape_of(output)

    def shape_of(self, term: Sequence[int]) -> Shape:
        return tuple([self.sizes[label] for label in term])

    def operations(self) -> int:
        """A multiplication for each term of each product, and an addition for each term of a sum."""
        total = 0
        for number, term in self._to_simplify.items():
            total += prod(self.shape_of([*set(term)])) if len(set(term)) > len(self.terms[number]) else 0
        for a, b, params in self._steps:
            involved = {*self.terms[a], *self.terms[b]}
            total += prod(self.shape_of([*involved])) * (1 + (len(involved) > len(params["labels"][2])))
        return total

    def run(self, operands: Sequence[Tensor]) -> Tensor:
        """As one plan; or step by step if the tape is watching, so that it keeps the intermediates for backward."""
        is_tracked = state.grad_enabled and any(map(edge_of, operands))
        if (needed := self._total if is_tracked else self._peak) >> 20:
            self._check_memory(operands, needed, is_tracked)
        if is_tracked or len(self.pairs) < 2 or self._is_dynamic:
            return self.expand(operands, NO_PARAMS)
        return dispatch(self, operands, NO_PARAMS, None)

    def _check_memory(self, operands: Sequence[Tensor], elements: int, is_tracked: bool) -> None:
        itemsize, memory = _common_dtype(operands).itemsize, usable_memory()
        if elements * itemsize > memory and operands[0].device.type != "meta":
            kept = " that backward may keep" if is_tracked else ""
            raise OutOfMemoryError(
                f"{self.name}: the intermediates{kept} need {elements * itemsize:,} bytes, and there are {memory:,} of "
                f"memory. The largest has {self.largest:,} elements; another path may need less"
            )

    def _simplified(self, x: Tensor, written: Term, wanted: Term) -> Tensor:
        x, term = _reshaped(x, self.shape_of(written)), list(written)
        for label in written:
            if term.count(label) > 1:
                first = term.index(label)
                pair = first, term.index(label, first + 1)
                others = [dim for dim in range(len(term)) if dim not in pair]
                x, term = p.diagonal(p.permute(x, order=(*others, *pair))), [*[term[dim] for dim in others], label]
        if axes := tuple([dim for dim, label in enumerate(term) if label not in wanted]):
            term = [label for label in term if label in wanted]
            x = p.reshape(p.sum(x, axes=axes), shape=self.shape_of(term))
        return _permuted(x, tuple(term), wanted)

    def expand(self, operands: Sequence[Any], params: dict[str, Any]) -> Tensor:
        dtype = _common_dtype(operands)
        if dtype is dtypes.bool and self.pairs and not self._sums:
            return p.convert(self.expand([p.convert(x, dtype=dtypes.uint8) for x in operands], params), dtype=dtype)
        if self._only_adds and not dtype.is_differentiable:  # as in `sum`
            dtype = dtypes.int64
        tensors: list[Any] = [x if x._spec.dtype is dtype else p.convert(x, dtype=dtype) for x in operands]
        for number, written in self._to_simplify.items():
            tensors[number] = self._simplified(tensors[number], written, self.terms[number])
        for a, b, step in self._steps:
            tensors.append(dispatch(p.contract, (tensors[a], tensors[b]), step, None))
            tensors[a] = tensors[b] = None
        result = _reshaped(_permuted(tensors[-1], self.terms[-1], self._output), self.shape)
        return p.reshape(result, shape=self.shape) if result is operands[0] else result

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
        with unobserved(), Capture(self.name) as capture:
            operands = [capture.placeholder(Spec(spec.dtype, spec.device, spec.shape)) for spec in specs]
            return capture.graph([self.expand(operands, params)]), (), False


def _symbolic_sizes(terms: Sequence[Term], shapes: Sequence[Shape], examples: Sequence[int]) -> list[int]:
    """The size of each label, as the operands have it."""
    sizes = {label: size for pair in zip(terms, shapes) for label, size in zip(*pair) if example_of(size) != 1}
    return [sizes.get(label, size) for label, size in enumerate(examples)]


def _common_dtype(operands: Sequence[Tensor]) -> dtypes.dtype:
    return reduce(dtypes.promote_types, {x._spec.dtype: None for x in operands})
