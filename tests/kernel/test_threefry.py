import numpy as np
import pytest
from kernel.running import elementwise

from lamina.kernel.threefry import threefry

# Random123's known answers for threefry2x32 with 20 rounds: the words of the counter, the key and the output.
KNOWN_ANSWERS = [
    [(0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)],
    [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
    [(0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)],
]


@pytest.mark.parametrize("lanes", [1, 4, 16])
def test_known_answers(lanes):
    counter, key, expected = np.array(KNOWN_ANSWERS, np.uint32).view(np.int64)[..., 0].T
    np.testing.assert_array_equal(elementwise(threefry, key, counter, lanes=lanes), expected)


def test_a_scalar_key_serves_a_vector_of_counters():
    key, counters = np.full(64, -123456789012345), np.arange(64)
    actual = elementwise(lambda key, counter: threefry(key[0], counter), key, counters)
    np.testing.assert_array_equal(actual, elementwise(threefry, key, counters, lanes=1))


def test_narrow_integers_are_refused():
    with pytest.raises(TypeError, match="expected i64"):
        elementwise(threefry, np.zeros(8, np.int32), np.zeros(8, np.int32))
