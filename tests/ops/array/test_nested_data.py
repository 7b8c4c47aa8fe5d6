"""Tensors from sequences and from objects with `__array__`."""

from collections import deque
from decimal import Decimal

import numpy as np
import pandas
import pytest

import lamina


class Items:
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Wrapped:
    def __array__(self, dtype=None, copy=None):
        return np.array([1, 2], np.int16)


@pytest.mark.parametrize(
    "data, dtype, values",
    [
        (pandas.Series([1.5, 2]), lamina.float64, [1.5, 2]),
        (pandas.Series([1, 2], index=[1, 0], dtype="int32"), lamina.int32, [1, 2]),
        (pandas.Series([0, 1, 2], dtype="Int64")[1:], lamina.int64, [1, 2]),
        (pandas.Series([5, 2], dtype="category"), lamina.int64, [5, 2]),
        (pandas.Series([[1, 2], [3, 4.5]]), lamina.float32, [[1, 2], [3, 4.5]]),
        (pandas.Series([np.ones(1), np.zeros(1)]), lamina.float64, [[1], [0]]),
        (pandas.DataFrame({"a": [1, 2], "b": [3, 4.5]}), lamina.float64, [[1, 3], [2, 4.5]]),
        ([pandas.Index([1, 2]), Wrapped()], lamina.int64, [[1, 2], [1, 2]]),
        (Wrapped(), lamina.int16, [1, 2]),
        (Items(Items(1, 2), deque([3, 4.5]), range(2)), lamina.float32, [[1, 2], [3, 4.5], [0, 1]]),
        (Items(), lamina.float32, []),
    ],
)
def test_every_constructor_reads_sequences_and_arrays(data, dtype, values):
    for x in (lamina.tensor(data), lamina.as_tensor(data), lamina.asarray(data)):
        assert (x.dtype, x.tolist()) == (dtype, values)
    for x in (lamina.Tensor(data), lamina.FloatTensor(data), lamina.ones(1).new(data), lamina.ones(1).new_tensor(data)):
        assert (x.dtype, x.tolist()) == (lamina.float32, values)


def test_a_series_is_copied():
    series = pandas.Series([1.0, 2.0])
    lamina.as_tensor(series).zero_()
    assert series.tolist() == [1, 2]


def test_a_dtype_admits_numbers_that_have_none_of_their_own():
    assert lamina.tensor(pandas.Series([Decimal("1.5")]), dtype=lamina.float32).tolist() == [1.5]
    assert lamina.tensor([np.array([7], np.uint16)], dtype=lamina.int64).tolist() == [[7]]


@pytest.mark.parametrize(
    "data, error, message",
    [
        (pandas.Series([1, None]), RuntimeError, "nan cannot be converted"),
        (pandas.Series([1, 300]), RuntimeError, "300 cannot be converted"),
        (pandas.Series(["1"]), TypeError, "from str"),
        (pandas.Series([1, None], dtype=object), TypeError, "from NoneType"),
        (pandas.Series(pandas.to_datetime(["2020-01-01"])), TypeError, "datetime64"),
        (Items([1], [1, 2]), ValueError, "not a rectangular"),
        ({0: 1}, TypeError, "from dict"),
        ({1}, TypeError, "from set"),
    ],
)
def test_what_is_no_array_of_the_dtype_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        lamina.tensor(data, dtype=lamina.uint8)
