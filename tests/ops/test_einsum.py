import random
from functools import reduce
from string import ascii_letters

import numpy as np
import opt_einsum
import pytest
from support import array, assert_close, check, draw

import lamina
from lamina import einsum, einsum_plan
from lamina.core.errors import OutOfMemoryError

STRATEGIES = ["auto", "auto-hq", "greedy", "random-greedy", "dp", "optimal", "branch-2", False, True]


def random_network(rng, sizes=(1, 2, 2, 3, 3, 4, 0), most=6):
    """An equation and its shapes, with repeated labels, ellipses, broadcasting, and sometimes no output."""
    labels = rng.choice(list(ascii_letters), rng.integers(1, 8), replace=False)
    size_of = {label: rng.choice(sizes if rng.random() < 0.2 else sizes[:-1]) for label in labels}
    under_ellipsis, terms, shapes = rng.integers(1, 4, 2), [], []
    for _ in range(rng.integers(1, most + 1)):
        term = list(rng.choice(labels, rng.integers(5)))
        own = {label: size if rng.random() < 0.85 else 1 for label, size in size_of.items()}
        shape = [own[label] for label in term]
        if rng.random() < 0.25:
            at = rng.integers(len(term) + 1)
            shape[at:at] = [size if rng.random() < 0.8 else 1 for size in under_ellipsis[rng.integers(3) :]]
            term.insert(at, "...")
        terms.append("".join(term))
        shapes.append(tuple(map(int, shape)))
    equation = ",".join(terms)
    if rng.random() < 0.25:
        return equation, shapes
    output = [label for label in labels if label in equation and rng.random() < 0.5] + ["..."] * ("." in equation)
    return f"{equation}->{''.join(rng.permutation(output))}", shapes


def random_path(rng, count):
    return [tuple(rng.choice(left, 2, replace=False).tolist()) for left in range(count, 1, -1)]


def operands_of(shapes, **options):
    return [draw(*shape, seed=seed, **options) for seed, shape in enumerate(shapes)]


def on_meta(*shapes):
    return [lamina.empty(shape, device="meta") for shape in shapes]


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    for number in range(100):
        equation, shapes = random_network(rng)
        operands = operands_of(shapes, dtype=(lamina.float64, lamina.complex128, lamina.int64)[number % 3])
        optimize = random_path(rng, len(shapes)) if number % 2 else STRATEGIES[rng.integers(len(STRATEGIES))]
        assert_close(einsum(equation, *operands, optimize=optimize), np.einsum(equation, *map(array, operands)))


@pytest.mark.parametrize("dtype", [lamina.float64, lamina.complex128])
def test_gradients_of_random_networks_are_einsums_of_the_other_operands(dtype):
    """An einsum is linear in each operand, so the derivative along `v` is the einsum with `v` in its place."""
    rng = np.random.default_rng(5)
    for _ in range(25):
        equation, shapes = random_network(rng)
        operands = [x.requires_grad_() for x in operands_of(shapes, dtype=dtype)]
        result, arrays = einsum(equation, *operands), list(map(array, operands))
        weights = draw(*result.shape, dtype=dtype, seed=50)
        for number, gradient in enumerate(lamina.autograd.grad(result, operands, weights)):
            v = array(draw(*shapes[number], dtype=dtype, seed=51))
            moved = np.einsum(equation, *arrays[:number], v, *arrays[number + 1 :])
            assert np.vdot(array(gradient), v) == pytest.approx(np.vdot(array(weights), moved), abs=1e-9)


def test_networks_on_the_cpu_read_any_numpy_layout():
    rng = np.random.default_rng(6)
    sizes = dict(zip("abijkl", (3, 5, 9, 17, 12, 7)))
    for equation in ("bij,bjk,kl->lbi", "aij,ajk,bkl,bli->ab", "iij,jk,ka->ai"):
        arrays = [rng.standard_normal([sizes[x] for x in term]) for term in equation.split("->")[0].split(",")]
        for laid_out in (np.ascontiguousarray, np.asfortranarray, lambda x: np.flip(np.flip(x).copy())):
            operands = [lamina.from_numpy(laid_out(x)) for x in arrays]
            assert_close(einsum(equation, *operands), np.einsum(equation, *arrays))


def test_a_circuit_on_a_state_of_many_axes():
    rng, qubits = np.random.default_rng(7), 13
    state = draw(*[2] * qubits, dtype=lamina.complex64, device="cpu")
    wires, arguments, expected = list(range(qubits)), [state, list(range(qubits))], array(state)
    for number in range(8):
        gate, (i, j) = draw(2, 2, 2, 2, dtype=lamina.complex64, device="cpu", seed=number), rng.permutation(qubits)[:2]
        arguments += [gate, [100 + 2 * number, 101 + 2 * number, wires[i], wires[j]]]
        wires[i], wires[j] = arguments[-1][:2]
        expected = np.moveaxis(np.tensordot(array(gate), expected, ((2, 3), (i, j))), (0, 1), (i, j))
    assert_close(einsum(*arguments, wires), expected)


def test_operands_of_forty_axes(device):
    rng = np.random.default_rng(8)
    wide = rng.standard_normal([2] * 14 + [1] * 26)
    small = rng.standard_normal((2, 2, 2, 1))
    labels, of_small = list(range(40)), [3, 50, 11, 39]
    output = rng.permutation([label for label in (*labels, 50) if label not in (3, 11)]).tolist()
    ours = einsum(lamina.from_numpy(wide).to(device), labels, lamina.from_numpy(small).to(device), of_small, output)
    assert_close(ours, np.einsum(wide, labels, small, of_small, output))


def test_every_way_to_write_it():
    a, b, c = operands_of([(2, 3), (3, 4), (4, 5)])
    expected = array(a) @ array(b) @ array(c)
    for result in (
        einsum("ij,jk,kl", a, b, c),
        einsum(" i j, jk,\tkl -> i l", [a, b, c]),
        einsum("αβ,β漢,漢🙂->α🙂", a, b, c),
        einsum("Z0,0k,ka", a, b, c),
        einsum("...j,(jk,kl)", a, b, c),
        einsum(a, [7, 1000], b, [1000, 2], c, [2, 9]),
        einsum(a, [..., 1], b, (1, 2), c, [2, np.int64(0)], [..., 0]),
        einsum("ij,jk,kl", a, b, c, optimize=["einsum_path", (0, 1, 2)]),
        einsum("ij,jk,kl", a, b, c, optimize=opt_einsum.DynamicProgramming()),
    ):
        assert_close(result, expected)


def test_dtypes_promote():
    a, b = draw(2, 3, dtype=lamina.int32), draw(3, 4, dtype=lamina.complex64)
    assert einsum("ij,jk", a, b).dtype is lamina.complex64
    assert_close(einsum("ij,jk", a, b), array(a) @ array(b))
    assert_close(einsum("ij,kl->ijkl", a > 0, a < 0), np.einsum("ij,kl->ijkl", array(a) > 0, array(a) < 0))


def test_a_plan_reports_its_path_operations_and_largest_intermediate():
    operands = on_meta((100, 2), (2, 50), (50, 3))
    best, worst = ([(1, 2), (0, 1)], 2 * (300 + 600), 300), ([(0, 1), (0, 1)], 2 * (10000 + 15000), 5000)
    for equation, optimize, expected in (
        ("ij,jk,kl->il", "auto", best),
        ("ij,jk,kl->il", False, worst),
        ("ij,jk,kl->il", [(0, 1), (0, 1)], worst),
        ("(ij,jk),kl->il", "optimal", worst),
        ("(ij,(jk,kl))->il", False, best),
    ):
        plan = einsum_plan(equation, *operands, optimize=optimize)
        assert (plan.path, plan.operations, plan.largest_intermediate) == expected


def test_a_path_is_searched_for_once_for_each_set_of_shapes():
    searches = []

    def strategy(*arguments):
        searches.append(arguments)
        return opt_einsum.paths.greedy(*arguments)

    for size in (2, 2, 3, 2):
        einsum("ij,jk,ki", *operands_of([(size, size)] * 3), optimize=strategy)
    assert len(searches) == 2


def test_the_default_improves_on_a_costly_greedy_path():
    """On a 6 by 6 lattice with open edges."""
    rng, sites = np.random.default_rng(0), [(i, j) for i in range(6) for j in range(6)]
    bonds = {
        (a, b): int(rng.integers(8, 40)) for a in sites for b in sites if np.subtract(b, a).tolist() in ([0, 1], [1, 0])
    }
    terms = [{number: size for number, (bond, size) in enumerate(bonds.items()) if site in bond} for site in sites]
    arguments = [x for term in terms for x in (*on_meta(list(term.values())), list(term))]
    assert einsum_plan(*arguments).operations < einsum_plan(*arguments, optimize="greedy").operations


def test_a_search_leaves_pythons_random_numbers_alone():
    before = random.getstate()
    einsum_plan("ij,jk,kl,lm,mi", *on_meta(*[(7, 7)] * 5), optimize="random-greedy")
    assert random.getstate() == before


def test_two_hundred_operands(device):
    matrices = np.linalg.qr(np.random.default_rng(9).standard_normal((200, 4, 4)))[0]
    arguments = [x for n, matrix in enumerate(matrices) for x in (lamina.tensor(matrix, device=device), [n, n + 1])]
    assert_close(einsum(*arguments), reduce(np.matmul, matrices))


def test_backward_reuses_the_intermediates(monkeypatch):
    operands = [x.requires_grad_() for x in operands_of([(2, 3), (3, 4), (4, 5), (5, 6), (6, 2)])]
    result, products, multiply = einsum("ij,jk,kl,lm,mi", *operands), [], np.einsum
    monkeypatch.setattr(np, "einsum", lambda *arguments: products.append(1) or multiply(*arguments))
    result.backward()
    assert len(products) == 2 * 4


def test_higher_orders_and_transforms():
    def network(x, y):
        return einsum("ij,jk,kl,ll->i", x, y, y, y)

    x, y = operands = [x.requires_grad_() for x in operands_of([(2, 3), (3, 3)], dtype=lamina.complex128)]
    assert lamina.autograd.gradgradcheck(network, operands)
    assert_close(lamina.func.jvp(lambda x: network(x, y), (x,), (2 * x,))[1], 2 * network(x, y))
    ys = draw(4, 3, 3, dtype=lamina.complex128)
    assert_close(lamina.func.vmap(network, (None, 0))(x, ys), lamina.stack([network(x, y) for y in ys]))


def test_compiled_and_fused():
    def step(x, y):
        result = einsum("ij,jk,kl->il", x, y, y)
        return result.detach(), *lamina.autograd.grad(result.square().sum(), (x, y))

    fused = lamina.fused(lambda x, y: einsum("ij,jk,kl->il", x, y, y))
    for rows in (2, 5):
        operands = [x.requires_grad_() for x in operands_of([(rows, 3), (3, 3)])]
        for ours, eager in zip(lamina.compile(step)(*operands), step(*operands), strict=True):
            assert_close(ours, eager)
        assert_close(fused(*operands), step(*operands)[0])


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,ik", "label 'i' has size 2 in operand 0, but 3 in operand 1"),
        ("ij,kk", "label 'k' is repeated in operand 1 with sizes 3 and 4"),
        ("...,...", "dimension -2 of the ellipsis has size 2 in operand 0, but 3 in operand 1"),
        ("ij,jkl", r"operand 1 has shape \(3, 4\), but 3 label"),
        ("ij", "1 operand.*got 2"),
        ("ij,j$", "'\\$' in operand 1"),
        ("ij,j..", "'.' in operand 1 .* not part of an ellipsis"),
        ("...i...,jk", "operand 0 has more than one ellipsis"),
        ("ij,jk->z", "label 'z' of the output is in no operand"),
        ("ij,jk->ii", "label 'i' of the output appears more than once"),
        ("ij,jk->i->k", "'-' in the output"),
        ("(ij,jk", "before operand 0 is never closed"),
        ("ij),jk", "after operand 0 closes nothing"),
    ],
)
def test_a_bad_equation_names_the_operand_and_label(equation, message):
    with pytest.raises(RuntimeError, match=message):
        einsum(equation, draw(2, 3), draw(3, 4))


@pytest.mark.parametrize(
    ("optimize", "error", "message"),
    [
        ("fastest", ValueError, "no strategy 'fastest'"),
        ([(0, 1)], ValueError, "ends with 2 tensors"),
        ([(0, 3), (0, 1)], ValueError, r"step 0 of the path is \(0, 3\)"),
        ([(0, 1), (1, 1)], ValueError, "step 1"),
        ([(0, "1"), (0, 1)], ValueError, "step 0"),
        ([0, 1], TypeError, "list of tuples"),
        (3, TypeError, "got int"),
    ],
)
def test_a_bad_path(optimize, error, message):
    with pytest.raises(error, match=message):
        einsum("i,i,i", *[draw(2)] * 3, optimize=optimize)


def test_other_bad_arguments():
    x = draw(2)
    for error, message, call in (
        (ValueError, "expected an equation and operands", lambda: einsum("i")),
        (TypeError, "tensor as operand 1, got ndarray", lambda: einsum("i,i", x, np.ones(2))),
        (TypeError, "labels of operand 0 must be a list of integers", lambda: einsum(x, "i")),
        (ValueError, "label -1 of operand 0 is negative", lambda: einsum(x, [-1])),
        (ValueError, "parentheses and a path", lambda: einsum("(i,i)", x, x, optimize=[(0, 1)])),
        (ValueError, "at most 10 operands", lambda: einsum(",".join("i" * 11), *[x] * 11, optimize="optimal")),
        (RuntimeError, "einsum.*bool", lambda: einsum("i,i", x > 0, x > 0)),
        (RuntimeError, "dimensions 0 and 0 differ", lambda: lamina.tensordot(x, draw(3), 1)),
        (RuntimeError, "tensordot: expected operands of one dtype", lambda: lamina.tensordot(x, x.float(), 1)),
        (RuntimeError, "tensors 0 and 1", lambda: lamina.linalg.multi_dot([x, draw(3, 3)])),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("is_tracked", [False, True])
def test_an_intermediate_beyond_memory_is_refused_with_its_size(is_tracked):
    x = lamina.ones(1 << 16, requires_grad=is_tracked)
    with pytest.raises(OutOfMemoryError, match=f"bytes.*{1 << 48:,} elements"):
        einsum("((i,j),k),i,j,k", *[x] * 6)
    assert einsum_plan("((i,j),k),i,j,k", *[x] * 6).largest_intermediate == 1 << 48
    with pytest.raises(OutOfMemoryError, match=f"kron.*{1 << 50:,} bytes"):
        lamina.kron(x, x[:1].expand(1 << 32))


@pytest.mark.parametrize("dims", [0, 2, ([1, 0], [0, -1]), ([], [])])
def test_tensordot(dims):
    operands = draw(2, 3, 2), draw(3, 2, 2)
    check(lambda a, b: lamina.tensordot(a, b, dims), lambda a, b: np.tensordot(a, b, dims), *operands)


@pytest.mark.parametrize("shapes", [[(2, 3), (3, 2)], [(2,), (2, 1, 3)], [(2, 2), ()], [(), ()], [(0, 2), (2, 2)]])
def test_kron(shapes):
    check(lamina.kron, np.kron, *operands_of(shapes, dtype=lamina.complex128))


@pytest.mark.parametrize("shapes", [[(3,), (3,)], [(3,), (3, 2), (2, 4)], [(2, 5), (5, 1), (1, 4), (4, 3), (3,)]])
def test_multi_dot(shapes):
    check(lambda *xs: lamina.linalg.multi_dot(xs), lambda *xs: np.linalg.multi_dot(xs), *operands_of(shapes))


def test_multi_dot_takes_the_cheapest_order():
    """From left to right, the first product would not fit in memory."""
    column = lamina.ones(1 << 20, 1, dtype=lamina.float64, device="reference")
    assert lamina.linalg.multi_dot([column, column.T, column]).mean().item() == 1 << 20
