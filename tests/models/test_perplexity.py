import numpy as np
import pytest
from models.checkpoints import logits_of, some_ids, tiny_model
from models.exportable import END, speaking_model, tiny_tokenizer

import lamina
from lamina.models import perplexity as measuring
from lamina.models.perplexity import perplexity


def by_definition(model, ids, context):
    surprises = []
    for start in range(0, len(ids) - context + 1, context):
        chunk = ids[start : start + context]
        logits = logits_of(model, chunk).astype(np.float64)
        surprises += [
            np.logaddexp.reduce(logits[n]) - logits[n, chunk[n + 1]] for n in range(context // 2, context - 1)
        ]
    value = np.exp(np.mean(surprises))
    return value, value * np.std(surprises, ddof=1) / np.sqrt(len(surprises)), len(surprises)


@pytest.mark.parametrize("context", [4, 15, 16])
def test_the_second_half_of_each_whole_chunk_is_scored(context):
    model, ids = tiny_model(), some_ids(37)
    assert perplexity(model, ids, context=context) == pytest.approx(by_definition(model, ids, context), rel=1e-4)


def test_few_logits_exist_at_a_time(monkeypatch):
    model, ids, rows = tiny_model(), some_ids(32), []
    expected = by_definition(model, ids, 32)
    monkeypatch.setattr(measuring, "_LOGITS", 4 * model.vocab_size)
    monkeypatch.setattr(measuring, "_BATCH", 5)
    model.lm_head.register_forward_hook(lambda module, inputs, logits: rows.append(logits.shape[-2]))
    assert perplexity(model, ids, context=32) == pytest.approx(expected, rel=1e-4)
    assert max(rows) == 4


@pytest.mark.parametrize("adds_bos", [False, True])
def test_chunks_begin_as_the_tokenizers_texts_do(adds_bos):
    model, text = speaking_model(), "the cat sat on the mat"
    model.tokenizer = tiny_tokenizer(add_bos_token=adds_bos)
    ids = [END if adds_bos and n % 8 == 0 else id for n, id in enumerate(model.tokenizer.encode(text))]
    assert perplexity(model, text, context=8) == pytest.approx(by_definition(model, ids, 8), rel=1e-4)


def test_dropout_is_off_and_progress_counts_chunks():
    model, ids, calls = tiny_model("gpt2"), some_ids(16), []
    expected = by_definition(model, ids, 8)
    result = perplexity(model.train(), ids, context=8, progress=lambda *call: calls.append(call))
    assert result == pytest.approx(expected, rel=1e-4) and model.training
    assert calls == [(0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("text", "context", "error", "message"),
    [
        ("abc", 8, ValueError, "3 tokens, fewer than one chunk of 8"),
        ("", 8, ValueError, "0 tokens"),
        ("abc", 512, ValueError, "the model's 64 tokens, got 512"),
        ("abc", 2, ValueError, "from 4"),
        ([1, 2, 3, 999], 4, ValueError, "the id 999"),
        (["one", "two"], 4, TypeError, "one string or one sequence"),
    ],
)
def test_bad_arguments_are_named(text, context, error, message):
    with pytest.raises(error, match=message):
        perplexity(speaking_model(), text, context=context)


def test_only_a_language_model_has_a_perplexity():
    with pytest.raises(TypeError, match="got a Linear"):
        perplexity(lamina.nn.Linear(2, 2), "text")
