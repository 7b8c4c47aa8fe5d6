import pytest
from support import array, assert_close, draw

import lamina


def test_numpy_names():
    x = draw(2, 3)
    assert_close(x.sum(axis=1, keepdims=True), array(x).sum(axis=1, keepdims=True))


def test_a_list_is_not_a_tensor():
    with pytest.raises(TypeError, match="sum: expected a tensor, got list"):
        lamina.sum([1, 2])
