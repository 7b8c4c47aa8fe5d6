import threading
from concurrent.futures import ThreadPoolExecutor

import lamina
from lamina import nn
from lamina.models.eval_mode import in_eval_mode


def test_modes_are_switched_for_the_call_alone():
    model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())
    assert in_eval_mode(model, lambda: (model[0].training, lamina.is_grad_enabled())) == (False, False)
    assert [module.training for module in model.modules()] == [True, True, False]


def test_threads_use_a_model_in_eval_mode_at_once():
    model, both_inside = nn.Dropout().eval(), threading.Barrier(2, timeout=10)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: in_eval_mode(model, both_inside.wait), range(2))) == [0, 1]
