import numpy as np
import pytest

import lamina
from lamina.testing import assert_close

ONE = lamina.tensor([1.0, 2.0])


def test_close_values_pass_in_any_container():
    assert assert_close({"a": [ONE + 1e-6, 3, None], "b": np.ones(2)}, {"a": (ONE, 3, None), "b": np.ones(2)}) is None


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ([lamina.tensor([1.0, 2.1])], r"actual\[0\] is not close: 1 of 2 .* at \(1,\)"),
        ([ONE.double()], "has the dtype lamina.float64"),
        ([ONE[:1]], r"has the shape \(1,\)"),
        ([ONE, ONE], "has the keys"),
    ],
)
def test_a_difference_is_named(actual, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, [ONE])
