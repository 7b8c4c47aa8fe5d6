import gc

import pytest

from lamina.base.collector import without_collector


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(is_enabled):
    def work():
        assert not gc.isenabled()
        raise KeyError

    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(KeyError):
            without_collector(work)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
