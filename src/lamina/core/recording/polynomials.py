"""Polynomials in numbered variables. They tell that the -1 of `x.view(b * t, -1)` is the same for all `b` and `t`."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

# The coefficient of each product of variables, which are in order. No coefficient is zero.
Polynomial: TypeAlias = dict[tuple[int, ...], int]


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def add(a: Polynomial, b: Polynomial) -> Polynomial:
    return {term: total for term in a | b if (total := a.get(term, 0) + b.get(term, 0))}


def subtract(a: Polynomial, b: Polynomial) -> Polynomial:
    return add(a, multiply(b, constant(-1)))


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for term, factor in a.items():
        product = add(product, {tuple(sorted(term + other)): factor * each for other, each in b.items()})
    return product


def divide(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """The quotient, if nothing remains."""
    quotient: Polynomial = {}
    while a:
        top, bottom = (max(x, key=lambda term: (len(term), term)) for x in (a, b))
        if Counter(bottom) - Counter(top) or a[top] % b[bottom]:
            return None
        part = {tuple((Counter(top) - Counter(bottom)).elements()): a[top] // b[bottom]}
        quotient, a = add(quotient, part), subtract(a, multiply(part, b))
    return quotient


def remainder(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """Zero, if nothing remains."""
    return None if divide(a, b) is None else {}
