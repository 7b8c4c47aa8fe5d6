"""Reading an einsum's specification, and checking it against its operands' shapes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from lamina.core.errors import ShapeError
from lamina.core.layout import Shape

# A label for each dimension of a tensor.
Term: TypeAlias = tuple[int, ...]
# The labels as the user wrote them: characters or integers, and at most one ellipsis.
Written: TypeAlias = tuple[Any, ...]


class EquationError(RuntimeError, ValueError):
    """An einsum's equation or path is malformed. PyTorch raises either built-in, depending on the mistake."""


class Notation(NamedTuple):
    """An equation as it was written. `groups` are the operands in each pair of parentheses, inner pairs first."""

    inputs: tuple[Written, ...]
    output: Written | None
    groups: tuple[range, ...] = ()


class Equation(NamedTuple):
    """An equation whose labels are numbers, each with a size. An ellipsis has become a label for each dimension."""

    inputs: list[Term]
    output: Term
    sizes: list[int]


def _read_term(text: str, owner: str) -> Written:
    labels: list[Any] = []
    for number, piece in enumerate(text.split("...")):
        labels += [...] * (number > 0)
        for character in piece:
            if character.isascii() and not character.isalnum():
                reason = "is not part of an ellipsis" if character == "." else "cannot be a label"
                raise EquationError(f"einsum: {character!r} in {owner} ({text!r}) {reason}")
            labels.append(character)
    return tuple(labels)


def parse(text: str) -> Notation:
    """A label is a letter, a digit, or any character beyond ASCII."""
    left, arrow, right = text.translate(dict.fromkeys(map(ord, " \t\r\n"))).partition("->")
    inputs, groups, opened = [], [], list[int]()
    for number, piece in enumerate(left.split(",")):
        inside = piece.lstrip("(")
        opened += [number] * (len(piece) - len(inside))
        term = inside.rstrip(")")
        inputs.append(_read_term(term, f"operand {number}"))
        for _ in inside[len(term) :]:
            if not opened:
                raise EquationError(f"einsum: the ')' after operand {number} closes nothing")
            groups.append(range(opened.pop(), number + 1))
    if opened:
        raise EquationError(f"einsum: the '(' before operand {opened[-1]} is never closed")
    return Notation(tuple(inputs), _read_term(right, "the output") if arrow else None, tuple(groups))


def _read_sublist(sublist: Any, owner: str) -> Written:
    try:
        labels = tuple([label if label is ... else operator.index(label) for label in sublist])
    except TypeError:
        raise TypeError(f"einsum: the labels of {owner} must be a list of integers, got {sublist!r}") from None
    for label in labels:
        if label is not ... and label < 0:
            raise EquationError(f"einsum: label {label} of {owner} is negative")
    return labels


def from_sublists(inputs: Sequence[Any], output: Any) -> Notation:
    terms = [_read_sublist(sublist, f"operand {number}") for number, sublist in enumerate(inputs)]
    return Notation(tuple(terms), None if output is None else _read_sublist(output, "the output"))


def _spelled_out(term: Written, covered: int, owner: str) -> Written:
    """The dimensions under an ellipsis line up from the right, so they are named -1, -2 and so on."""
    if ... not in term:
        return term
    if term.count(...) > 1:
        raise EquationError(f"einsum: {owner} has more than one ellipsis")
    at = term.index(...)
    return (*term[:at], *range(-covered, 0), *term[at + 1 :])


def _is_under_ellipsis(label: Any) -> bool:
    return isinstance(label, int) and label < 0


def _named(label: Any) -> str:
    return f"dimension {label} of the ellipsis" if _is_under_ellipsis(label) else f"label {label!r}"


def _sizes(terms: Sequence[Written], shapes: Sequence[Shape]) -> dict[Any, int]:
    """A size of 1 broadcasts between operands, but not along a diagonal."""
    sizes: dict[Any, int] = {}
    owners: dict[Any, int] = {}
    for number, (term, shape) in enumerate(zip(terms, shapes)):
        own: dict[Any, int] = {}
        for label, size in zip(term, shape):
            if own.setdefault(label, size) != size:
                raise ShapeError(
                    f"einsum: {_named(label)} is repeated in operand {number} with sizes {own[label]} and {size}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label], owners[label] = size, number
            elif size not in (1, sizes[label]):
                raise ShapeError(
                    f"einsum: {_named(label)} has size {sizes[label]} in operand {owners[label]}, "
                    f"but {size} in operand {number}"
                )
    return sizes


def resolve(notation: Notation, shapes: Sequence[Shape]) -> Equation:
    if len(notation.inputs) != len(shapes):
        raise EquationError(f"einsum: the equation has {len(notation.inputs)} operand(s), but got {len(shapes)}")
    terms, widest = [], 0
    for number, (written, shape) in enumerate(zip(notation.inputs, shapes)):
        named = len(written) - written.count(...)
        terms.append(_spelled_out(written, len(shape) - named, f"operand {number}"))
        if len(terms[-1]) != len(shape):
            listed = ", ".join(["..." if label is ... else str(label) for label in written])
            raise ShapeError(f"einsum: operand {number} has shape {shape}, but {named} label(s): [{listed}]")
        widest = max(widest, len(shape) - named)
    sizes = _sizes(terms, shapes)

    if (output := notation.output) is None:
        uses = Counter([label for term in terms for label in term if not _is_under_ellipsis(label)])
        output = (..., *sorted([label for label, count in uses.items() if count == 1]))
    output = _spelled_out(output, widest, "the output")
    for label, count in Counter(output).items():
        if label not in sizes or count > 1:
            problem = "appears more than once" if label in sizes else "is in no operand"
            raise EquationError(f"einsum: {_named(label)} of the output {problem}")
    number_of = {label: number for number, label in enumerate(sizes)}.__getitem__
    return Equation([tuple(map(number_of, term)) for term in terms], tuple(map(number_of, output)), [*sizes.values()])
