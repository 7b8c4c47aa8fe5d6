"""Composed functions of shape and order: against NumPy at awkward sizes, and under each transform."""

import itertools

import numpy as np
import pytest

import lamina


def on_reference(array):
    return lamina.from_numpy(array).to("reference")


def integers(high, *shape):
    return np.random.default_rng(0).integers(0, high, shape)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 33])
def test_running_extremes_of_any_length(length):
    array = integers(20, 3, length)
    values, indices = on_reference(array).cummax(1)
    np.testing.assert_array_equal(values.tolist(), np.maximum.accumulate(array, 1))
    np.testing.assert_array_equal(np.take_along_axis(array, np.array(indices.tolist()), 1), values.tolist())


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 33])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_of_any_length(length, side):
    sequence, values = np.sort(integers(9, length)), np.arange(-1, 11)
    found = lamina.searchsorted(on_reference(sequence), on_reference(values), side=side)
    assert found.tolist() == np.searchsorted(sequence, values, side).tolist()


@pytest.mark.parametrize("width", [1, 2, 3, 6])
def test_unique_rows_of_any_width(width):
    array = integers(2, 40, width)
    found = on_reference(array).unique(return_inverse=True, return_counts=True, dim=0)
    expected = np.unique(array, return_inverse=True, return_counts=True, axis=0)
    assert [x.flatten().tolist() for x in found] == [x.flatten().tolist() for x in expected]


@pytest.mark.parametrize("offset", range(-5, 5))
def test_triangles_at_any_offset(offset):
    for name in ("tril_indices", "triu_indices"):
        found = getattr(lamina, name)(4, 3, offset, device="reference")
        assert found.tolist() == [x.tolist() for x in getattr(np, name)(4, offset, 3)]


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_few_of_many_are_the_start_of_the_stable_order(largest, special):
    array = integers(300, 3, 1501).astype(np.float32)
    array[0, [7, 1500]], array[1, 3:] = special, np.nan
    array[1, [900, 1400]] = special
    x = on_reference(array)
    assert x.T.topk(6, 0, largest).indices.T.tolist() == x.argsort(1, largest)[:, :6].tolist()


def index(x, *values):
    return lamina.tensor(values, device=x.device)


FUNCTIONS = {
    "as_strided": lambda x: x.as_strided((2, 2), (x.stride(0), 2 * x.stride(0))),
    "as_strided_scatter": lambda x: x.contiguous().as_strided_scatter(x[:2] * 2, (2,), (3,)),
    "cummin": lambda x: x.cummin(0).values,
    "index_fill": lambda x: x.index_fill(0, index(x, 1, 1), x[0]),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x * 2),
    "median": lambda x: x.median(),
    "quantile": lambda x: x.quantile(0.3),
    "repeat_interleave": lambda x: x.repeat_interleave(index(x, 1, 0, 2, 0, 1), output_size=4),
    "scatter_amax": lambda x: x.scatter_reduce(0, index(x, 0, 3, 3, 0, 3), x * 2, "amax", include_self=False),
    "scatter_prod": lambda x: x.scatter_reduce(0, index(x, 0, 3, 3, 0, 3), x * 2, "prod"),
    "slice_scatter": lambda x: x.slice_scatter(x[:2] * 2, start=3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_under_transforms(name):
    function, batch = FUNCTIONS[name], on_reference(np.random.default_rng(0).standard_normal((5, 3)))
    items = [x.clone() for x in batch.T]
    assert lamina.allclose(lamina.vmap(function, in_dims=1)(batch), lamina.stack(list(map(function, items))))
    assert lamina.equal(lamina.compile(function)(items[0]), function(items[0]))
    assert lamina.allclose(lamina.func.jacfwd(function)(items[0]), lamina.func.jacrev(function)(items[0]))
    assert lamina.autograd.gradcheck(function, [items[0].requires_grad_()])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_values_are_read(name):
    expected = FUNCTIONS[name](lamina.ones(5, device="reference"))
    assert FUNCTIONS[name](lamina.empty(5, device="meta")).shape == expected.shape


def test_a_transform_refuses_a_view_of_memory_that_is_not_the_items_own():
    with pytest.raises(NotImplementedError, match="Lamina lacks"):
        lamina.vmap(lambda x: x.as_strided((2,), (1,)), in_dims=1)(lamina.ones(3, 2, device="reference"))


def test_a_change_of_shape_in_place_invalidates_a_saved_tensor():
    x = lamina.ones(2, 2, device="reference", requires_grad=True) * 1
    y = x.sin()
    x.t_()
    with pytest.raises(RuntimeError, match=r"in.?place"):
        y.sum().backward()


def test_a_shared_file_is_written_and_a_private_one_is_not(tmp_path):
    path = tmp_path / "numbers"
    lamina.from_file(path, shared=True, size=3, dtype=lamina.uint8).fill_(7)
    assert lamina.from_file(path, size=2, dtype=lamina.uint8).add_(1).tolist() == [8, 8]
    assert path.read_bytes() == bytes([7, 7, 7])


@pytest.mark.parametrize("r", [1, 2, 4, 6])
def test_combinations(r):
    for choose in (itertools.combinations, itertools.combinations_with_replacement):
        found = lamina.combinations(lamina.arange(5), r, choose is not itertools.combinations)
        assert found.tolist() == [list(each) for each in choose(range(5), r)]


@pytest.mark.parametrize("offset", range(-6, 7))
def test_the_indices_of_triangles(offset):
    for rows, columns in ((3, 5), (5, 3), (0, 2)):
        assert np.array_equal(lamina.triu_indices(rows, columns, offset), np.triu_indices(rows, offset, columns))
        assert np.array_equal(lamina.tril_indices(rows, columns, offset), np.tril_indices(rows, offset, columns))
    assert lamina.tril_indices(10**9, 10**9, 1 - 10**9).tolist() == [[10**9 - 1], [0]]
