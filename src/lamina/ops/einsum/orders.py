"""The order in memory of each intermediate's dimensions.

A product writes its result fastest as batches, then what one operand keeps, then what the other does. That leaves free
which operand comes last and the order within each group, and those are chosen for the product that reads the result.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product, takewhile
from math import prod

from lamina.ops.einsum.equations import Term
from lamina.ops.einsum.paths import Pair

# Elements side by side that fill a vector, and so many that more gain nothing.
_VECTOR, _LONG_RUN = 8, 16
# Reading an element that lies alone costs about as much as this many multiplications.
_LONE_ELEMENT = 40
# And so does copying an element of the operand that comes last, which the vectors are loaded from.
_PACKING = 10


def choose_orders(
    inputs: Sequence[Term], output: Term, sizes: Sequence[int], pairs: Sequence[Pair], labels: Sequence[frozenset[int]]
) -> list[Term]:
    """The labels of every tensor, from outermost to innermost. They are settled from the last product to the first."""
    terms = list(inputs)
    for a, b in pairs:
        terms.append(tuple([label for label in dict.fromkeys(terms[a] + terms[b]) if label in labels[len(terms)]]))
    if pairs:
        terms[-1] = output

    def count(some: Iterable[int]) -> int:
        return prod([sizes[label] or 1 for label in some])

    def best_order(tensor: int, other: int, result: Term, summed: list[int]) -> Term:
        """For a tensor that is to be multiplied by `other`, whose `summed` labels should keep their order."""
        batch = [label for label in result if label in labels[tensor] and label in labels[other]]
        free = [label for label in result if label not in labels[other]]
        operands = [labels[operand] for operand in pairs[tensor - len(inputs)]]
        depth = count((operands[0] & operands[1]) - labels[tensor])
        costs: dict[Term, float] = {}
        # On a tie, the order that the tensor's own operands have wins: threads then meet the data that they wrote.
        inherited = [label for label in terms[tensor] if label not in batch]
        for rest, (first, last) in product((inherited, free + summed, summed + free), (operands, operands[::-1])):
            wanted = batch + rest
            order = tuple(sorted(wanted, key=lambda label: (label not in first) - (label in first and label in last)))
            run = max(count(_common_end(order, group)) for group in (summed, free))
            columns = count([label for label in order if label not in first] or order)
            idle_lanes = -columns % _VECTOR / columns
            packing = _PACKING * count(last) / count(order)
            cost = _LONE_ELEMENT / min(run, _LONG_RUN) + (depth + _VECTOR) * idle_lanes + packing
            costs[order] = min(cost, costs.get(order, cost))
        return min(costs, key=costs.__getitem__)

    for result, pair in reversed(list(enumerate(pairs, len(inputs)))):
        # The other operand follows one whose order is given, or else the larger.
        leader, follower = sorted(pair, key=lambda tensor: (tensor >= len(inputs), -count(labels[tensor])))
        for tensor, other in ((leader, follower), (follower, leader)):
            if tensor >= len(inputs):
                summed = [label for label in terms[leader] if label not in labels[result]]
                terms[tensor] = best_order(tensor, other, terms[result], summed)
    return terms


def _common_end(order: Term, group: Sequence[int]) -> list[int]:
    """The last labels of `order`, as far as they are also the last of `group`."""
    return [pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(reversed(order), reversed(group)))]
