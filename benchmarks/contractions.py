"""Tensor networks for `run.py`. Each is a list of shapes, an equation, and the path that both sides follow."""

from functools import partial

import numpy as np
import opt_einsum


def _equation(terms, output):
    *inputs, output = ("".join(map(opt_einsum.get_symbol, term)) for term in (*terms, output))
    return ",".join(inputs) + "->" + output


def _in_turn(count):
    """The path that multiplies each operand into the product of those before it."""
    return [(0, 1), *[(0, left) for left in range(count - 2, 0, -1)]]


def overlap(sites, bond):
    """The inner product of two matrix product states on sites of two levels."""
    terms = [(3 * n + side, 3 * n + 2, 3 * n + 3 + side) for n in range(sites) for side in (0, 1)]
    terms = [(0, 1), *terms, (3 * sites, 3 * sites + 1)]
    return [(bond, bond), *[(bond, 2, bond)] * (2 * sites), (bond, bond)], _equation(terms, ()), _in_turn(len(terms))


def circuit(qubits, gates):
    """Gates on random pairs of qubits, applied to a state."""
    rng, wires = np.random.default_rng(0), list(range(qubits))
    terms = [tuple(wires)]
    for label in range(qubits, qubits + 2 * gates, 2):
        i, j = rng.permutation(qubits)[:2]
        terms.append((label, label + 1, wires[i], wires[j]))
        wires[i], wires[j] = label, label + 1
    return [(2,) * len(term) for term in terms], _equation(terms, wires), _in_turn(len(terms))


def shuffled_pair(rows, depth, columns):
    """One product, with so many axes of size 2 in each role, and every tensor's axes in a random order."""
    rng = np.random.default_rng(0)
    i, p, j = np.split(np.arange(rows + depth + columns), [rows, rows + depth])
    *terms, output = (rng.permutation(np.concatenate(groups)).tolist() for groups in ((i, p), (p, j), (i, j)))
    return [(2,) * len(term) for term in terms], _equation(terms, output), [(0, 1)]


def case(network, dtype, *, gradient=False):
    def build(side):
        t, rng, (shapes, equation, path) = side.module, np.random.default_rng(0), network
        arrays = [rng.standard_normal(shape) / np.prod(shape[len(shape) // 2 :]) ** 0.5 for shape in shapes]
        arrays = [x * np.exp(1j * rng.random(x.shape)) if "complex" in dtype else x for x in arrays]
        operands = [t.tensor(x.astype(dtype)).requires_grad_(gradient) for x in arrays]
        if side.library == "torch":
            run = partial(opt_einsum.contract_expression(equation, *shapes, optimize=path), *operands, backend="torch")
        else:
            run = partial(t.einsum, equation, *operands, optimize=path)
        return (lambda: t.autograd.grad(run().real.sum(), operands)[1]) if gradient else run

    return build


EINSUM = {
    "states of 100 sites, bond 48": case(overlap(100, 48), "float64"),
    "the same, with gradients": case(overlap(100, 48), "float64", gradient=True),
    "20 gates on 20 qubits": case(circuit(20, 20), "complex64"),
    "the gates, with gradients": case(circuit(20, 20), "complex64", gradient=True),
    "22 and 12 shuffled axes": case(shuffled_pair(16, 6, 6), "float64"),
    "complex 512 x 512 x 512": case(([(512, 512)] * 2, "ij,jk->ik", [(0, 1)]), "complex128"),
}
