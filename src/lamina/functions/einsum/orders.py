"""The order in memory of each intermediate's dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.functions.einsum.equations import Term
from lamina.functions.einsum.paths import Pair


def choose_orders(
    inputs: Sequence[Term], output: Term, sizes: Sequence[int], pairs: Sequence[Pair], labels: Sequence[frozenset[int]]
) -> list[Term]:
    """The labels of every tensor, from outermost to innermost."""
    terms = list(inputs)
    for a, b in pairs:
        kept = [label for label in dict.fromkeys(terms[a] + terms[b]) if label in labels[len(terms)]]
        terms.append(tuple(sorted(kept, key=lambda label: label not in labels[a] & labels[b])))
    if pairs:
        terms[-1] = output
    return terms
