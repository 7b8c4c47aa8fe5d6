import pytest
from support import assert_close

import lamina
from lamina.demo.gpt import GPT


@pytest.fixture
def model():
    model = GPT(vocabulary=7, context=5, width=8, layers=2, heads=2).to("reference")
    for parameter in model.parameters():  # or the blocks, which start at zero, would play no part
        lamina.nn.init.normal_(parameter)
    return model


def tokens(*values):
    return lamina.tensor(values, device="reference")


def test_a_prediction_depends_only_on_the_tokens_up_to_it(model):
    logits = model(tokens([1, 2, 3, 4, 5], [1, 2, 3, 0, 0]))
    assert logits.shape == (2, 5, 7)
    assert_close(logits[1, :3], logits[0, :3])
    assert_close(model(tokens([1, 2, 3]))[0], logits[0, :3])
    assert not lamina.allclose(logits[0, 3], logits[1, 3])


def test_cold_generation_takes_the_likeliest_token_after_a_sliding_window(model):
    expected = [1, 2, 3, 4]
    for _ in range(6):
        expected.append(int(model(tokens(expected[-4:]))[0, -1].argmax()))
    assert list(model.generate(tokens(1, 2, 3, 4), 6, temperature=1e-5)) == expected[4:]
