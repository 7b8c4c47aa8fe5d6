import json
from dataclasses import replace

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import io
from lamina.models import Bert, ModelError, load
from lamina.models.architectures.bert_config import BertConfig
from lamina.models.encoders.sentence_pooling import Pooling
from lamina.models.encoders.text_batches import by_length, encoded
from lamina.nn import functional as F

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "d"]
TINY = BertConfig(
    vocab_size=len(WORDS),
    hidden_size=8,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=16,
    max_position_embeddings=12,
)
CLASSIFIER = {"head": "sequence", "labels": ("no", "maybe", "yes")}
TEXTS = ["a b", "c d a b c d a", "", "d c b a a b"]


def ids_of(rows):
    return lamina.tensor(rows, device="reference")


def write(folder, name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(value), encoding="utf-8-sig")


def saved(folder, **options):
    Bert(replace(TINY, **options), device="reference").save(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder


def opened(folder, **changes):
    write(folder, "config.json", json.loads((folder / "config.json").read_text("utf-8-sig")) | changes)
    return load(folder, device="reference")


def for_sentences(folder, pooling, *modules):
    paths = {"Transformer": "", "Pooling": "1_Pooling", **{name: f"2_{name}" for name in modules}}
    listed = [{"type": f"sentence_transformers.models.{name}", "path": path} for name, path in paths.items()]
    write(saved(folder), "modules.json", listed)
    write(folder, "1_Pooling/config.json", pooling)
    return folder


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("head", [None, "sequence", "token", "span", "masked"])
def test_saving_round_trips(tmp_path, model_type, head):
    labels = ("x", "y", "z") if head in ("sequence", "token") else ()
    config = replace(TINY, model_type=model_type, head=head, labels=labels, classifier_dropout=0.3)
    model = Bert(config, device="reference").eval()
    model.save(tmp_path)
    again, ids = opened(tmp_path), ids_of([[2, 5, 6, 3]])
    assert again.config == config
    assert lamina.equal(again(ids), model(ids))
    assert head != "masked" or again.classifier.weight is again.tokens.weight


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_padding_changes_nothing(model_type):
    model = Bert(replace(TINY, model_type=model_type), device="reference").eval()
    ids = ids_of([[2, 5, 3, 0, 0], [2, 6, 7, 8, 3]])
    assert_close(model(ids, (ids != 0).long())[:1, :3], model(ids[:1, :3]))


@pytest.mark.parametrize(("model_type", "count"), [("bert", 2), ("distilbert", 1)])
def test_only_distilbert_has_no_dropout_after_attention(model_type, count):
    model, calls = Bert(replace(TINY, model_type=model_type), device="reference"), []
    model.blocks[0].dropout.register_forward_hook(lambda *call: calls.append(call))
    model(ids_of([[2, 5, 3]]))
    assert len(calls) == count


def test_old_names_load_with_or_without_the_prefix(tmp_path):
    ids = ids_of([[2, 5, 3]])
    expected = opened(saved(tmp_path / "new"))(ids)
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in io.load_tensors(tmp_path / "new/model.safetensors").items()
    }
    old |= {"bert.embeddings.position_ids": ids, "cls.predictions.bias": draw(9), "cls.seq_relationship.bias": draw(2)}
    io.save_tensors(saved(tmp_path / "old") / "model.safetensors", old)
    assert lamina.equal(opened(tmp_path / "old")(ids), expected)


def test_a_loaded_model_trains(tmp_path):
    model = opened(saved(tmp_path, **CLASSIFIER))
    ids, targets = ids_of([[2, 5, 3, 0], [2, 6, 7, 3]]), ids_of([0, 2])
    optimizer = lamina.optim.SGD(model.parameters(), lr=0.2)
    before = F.cross_entropy(model(ids, ids != 0), targets)
    before.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    optimizer.step()
    assert F.cross_entropy(model(ids, ids != 0), targets).item() < before.item()


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("cls", lambda x: x[0]),
        ("lasttoken", lambda x: x[-1]),
        ("max", lambda x: x.max(0)),
        ("mean", lambda x: x.mean(0)),
        ("mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
        ("weightedmean", lambda x: np.average(x, 0, np.arange(1, len(x) + 1))),
    ],
)
def test_pooling_leaves_out_padding_on_either_side(mode, expected):
    hidden, mask = draw(3, 4, 5), ids_of([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1]])
    rows = [expected(row[real == 1]) for row, real in zip(array(hidden), array(mask))]
    assert_close(Pooling((mode,))(hidden, mask), np.stack(rows))


def test_embed_keeps_the_order_of_its_texts(tmp_path):
    model = opened(saved(tmp_path))
    alone = [model(ids_of([model.tokenizer.encode(text)]))[0].mean(0) for text in TEXTS]
    assert_close(model.embed(iter(TEXTS)), lamina.stack(alone))
    assert_close(model.embed(TEXTS[1]), alone[1])
    assert model.embed([]).shape == (0, 8)


def test_embed_follows_the_checkpoint_and_saving_keeps_it(tmp_path):
    folder = for_sentences(
        tmp_path / "a", {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, "Normalize"
    )
    write(folder, "sentence_bert_config.json", {"max_seq_length": 5})
    write(folder, "config_sentence_transformers.json", {"prompts": {"query": "d "}, "default_prompt_name": "query"})
    model = opened(folder)
    hidden = model(ids_of([[2, 8, 5, 6, 3]]))[0]
    expected = F.normalize(lamina.cat([hidden[0], hidden.amax(0)]), dim=0)
    model.save(tmp_path / "b")
    for each in model, opened(tmp_path / "b"):
        with pytest.warns(UserWarning, match="to the model's 5 tokens"):
            assert_close(each.embed("a b c d"), expected)


@pytest.mark.parametrize(
    ("pooling", "modules", "message"),
    [
        ({}, ["Dense"], "sentence_transformers.models.Dense"),
        ({"pooling_mode": "median"}, [], "median"),
        ({"pooling_mode_attention": True}, [], "pooling_mode_attention"),
    ],
)
def test_embed_refuses_what_it_does_not_implement(tmp_path, pooling, modules, message):
    with pytest.raises(ModelError, match=message):
        opened(for_sentences(tmp_path, pooling, *modules)).embed(TEXTS)


def test_texts_are_packed_and_a_hook_sees_a_padded_batch(tmp_path):
    model, shapes = opened(saved(tmp_path, **CLASSIFIER)), []
    for module in model, model.blocks[0]:
        module.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[0].shape[:2]))
    model.classify(TEXTS)
    assert shapes == [(4, 9), (1, 4 + 9 + 2 + 8)]


def test_a_hook_that_writes_the_mask_is_obeyed(tmp_path):
    model = opened(saved(tmp_path, **CLASSIFIER))

    def keep_the_first_token(_, arguments):
        arguments[1][:, 1:] = 0

    model.register_forward_pre_hook(keep_the_first_token)
    scores = np.array([[score for _, score in ranking] for ranking in model.classify(TEXTS)])
    np.testing.assert_allclose(scores, scores[[0] * 4], atol=1e-6)
    assert model.classify(TEXTS) != opened(tmp_path).classify(TEXTS)


def test_batches_hold_like_lengths_and_few_tokens():
    lengths = np.random.default_rng(0).integers(2, 2000, 300).tolist()
    batches = [[lengths[index] for index in batch] for batch in by_length(lengths)]
    assert [length for batch in batches for length in batch] == sorted(lengths, reverse=True)
    assert all(len(x) == 1 or (sum(x) <= 1024 and len(x) * x[0] <= 2048) for x in batches)
    assert list(by_length([5, 5, 5])) == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({}, lambda x: x.softmax(0)),
        ({"problem_type": "multi_label_classification"}, lamina.sigmoid),
        ({"labels": ("relevant",)}, lamina.sigmoid),
        ({"problem_type": "regression"}, lambda x: x),
    ],
)
def test_classify_ranks_the_labels(tmp_path, options, scores):
    model = opened(saved(tmp_path, **CLASSIFIER | options))
    values = scores(model(ids_of([[2, 5, 6, 3]]))[0]).tolist()
    expected = sorted(zip(model.config.labels, values), key=lambda pair: -pair[1])
    model.train().blocks.eval()
    ranking = model.classify(TEXTS)[0]
    assert ranking == [(label, pytest.approx(value, abs=1e-6)) for label, value in expected]
    assert model.classify(TEXTS[0], top_k=1) == ranking[:1]
    assert model.training and not model.blocks.training


def test_embed_says_when_it_cuts(tmp_path):
    model = opened(saved(tmp_path))
    with pytest.warns(UserWarning, match="embed: cut 1 of 2 texts to the model's 12 tokens; the first begins 'b a a"):
        fitting, long = model.embed(["b " + "a " * 9, "b " + "a " * 10]).tolist()
    assert long == pytest.approx(fitting, abs=1e-6)


def test_classify_takes_pairs_and_says_when_it_cuts(tmp_path):
    model = opened(saved(tmp_path, **CLASSIFIER))
    expected = model(ids_of([[2, 5, 3, 6, 3]]), None, ids_of([[0, 0, 0, 1, 1]])).softmax(1).max().item()
    assert model.classify([("a", "b")])[0][0][1] == pytest.approx(expected)
    assert encoded(model.tokenizer, ("a " * 99, "b b"), 9).ids == [2, 5, 5, 5, 5, 3, 6, 6, 3]
    with pytest.warns(UserWarning, match="cut 1 of 2 texts to the model's 12 tokens"):
        long, fitting = model.classify(["a " * 11, "a " * 10])
    assert dict(long) == pytest.approx(dict(fitting))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"auto_map": {"AutoModel": "own.Code"}}, "auto_map"),
        ({"architectures": ["BertForMultipleChoice"]}, "BertForMultipleChoice"),
        ({"architectures": ["BertForSequenceClassification"]}, "lacks pooler.weight"),
        ({"architectures": ["BertForTokenClassification"], "id2label": {"1": "x"}}, "id2label"),
        ({"num_attention_heads": 3}, "3 heads"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"hidden_dropout_prob": 2}, "hidden_dropout_prob"),
        ({"pad_token_id": 99}, "pad_token_id"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        opened(saved(tmp_path), **changes)


def test_bad_input_is_named(tmp_path):
    model, ids = opened(saved(tmp_path)), ids_of([[2, 5, 3]])
    for error, message, call in [
        (ValueError, "13 tokens are more than the 12", lambda: model(ids_of([[5] * 13]))),
        (RuntimeError, r"\(batch, tokens\)", lambda: model(ids[0])),
        (RuntimeError, "attention_mask should have the shape", lambda: model(ids, ids[:, :2])),
        (TypeError, "attention_mask should be a tensor", lambda: model(ids, [[1, 1, 1]])),
        (TypeError, "see embed", lambda: model("a b")),
        (TypeError, "text 1 should be a string", lambda: model.embed(["a", None])),
        (ValueError, "text 0 is not valid Unicode", lambda: model.embed("\ud800")),
        (ModelError, "no classifier", lambda: model.classify(TEXTS)),
    ]:
        with pytest.raises(error, match=message):
            call()
