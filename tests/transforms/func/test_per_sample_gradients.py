import runpy
from pathlib import Path

from support import assert_close, draw

import lamina

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "per_sample_gradients.py"))


def test_the_gradients_add_up_to_that_of_the_batch():
    model, images = EXAMPLE["network"]().to("reference", lamina.float64), draw(3, 1, 28, 28)
    labels = lamina.tensor([4, 0, 9], device="reference")
    gradients, looped = (EXAMPLE[name](model, images, labels) for name in ("by_vmap", "by_loop"))
    lamina.nn.functional.cross_entropy(model(images), labels, reduction="sum").backward()
    for name, parameter in model.named_parameters():
        assert_close(gradients[name], looped[name])
        assert_close(gradients[name].sum(0), parameter.grad)


def test_the_script_checks_itself(capsys):
    EXAMPLE["main"](["--samples", "2", "--device", "reference"])
    assert capsys.readouterr().out.count("of the loop") == 2
