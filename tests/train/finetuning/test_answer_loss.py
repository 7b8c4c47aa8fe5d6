import numpy as np
import pytest
from models.checkpoints import VOCABULARY, assert_close, tiny_model

import lamina
from lamina.models import add_adapters
from lamina.nn import functional as F
from lamina.train.finetuning import answer_loss as module
from lamina.train.finetuning.examples import Example
from lamina.train.finetuning.packing import IGNORE_INDEX, Packs


def examples_of(lengths):
    rng = np.random.default_rng(0)
    return [Example(rng.integers(VOCABULARY, size=n), np.arange(n) >= rng.integers(1, n)) for n in lengths]


def test_packs_have_every_label_once_and_few_shapes():
    examples = examples_of([*np.random.default_rng(0).integers(10, 200, 300), 2000])
    packs = Packs(examples, 512)
    assert len(set(packs.shapes)) == 2
    assert sum(tokens for tokens, _ in packs.shapes) < 1.04 * packs.tokens
    labels = np.concatenate([pack.labels.numpy() for pack in packs])
    assert sorted(labels[labels != IGNORE_INDEX]) == sorted(np.concatenate([x.ids[x.is_learned] for x in examples]))


@pytest.mark.parametrize(
    ("family", "checkpointing"),
    [("llama", False), ("mistral", True), ("gemma2", False), ("qwen3_moe", False), ("gpt2", True)],
)
def test_packed_and_chunked_it_is_the_loss_of_each_example_alone(family, checkpointing, monkeypatch):
    monkeypatch.setattr(module, "_CHUNK", 3 * VOCABULARY)
    model, examples = add_adapters(tiny_model(family), 2, targets="*"), examples_of([9, 8, 7, 5, 4])
    adapters = [lamina.nn.init.normal_(x, std=0.1) for x in model.parameters() if x.requires_grad]
    packs = Packs(examples, 16, "reference")
    assert sum(tokens for tokens, _ in packs.shapes) > packs.tokens  # so that padding is tested too
    actual, expected = sum(module.answer_loss(model, pack, checkpointing) * pack.label_count() for pack in packs), 0
    for ids, is_learned in examples:
        labels = lamina.tensor(np.where(is_learned, ids, IGNORE_INDEX)[1:], device="reference")
        expected = expected + F.cross_entropy(model(ids[:-1].tolist()), labels, reduction="sum")
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(*[lamina.autograd.grad(loss / 3, adapters) for loss in (actual, expected)]):
        assert_close(ours.numpy(), theirs.numpy(), 1e-3)
