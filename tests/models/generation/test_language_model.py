import copy
import gc
import json
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from byte_models import END, START, random_llama, reciting, write_tokenizer
from models.checkpoints import tiny_model

import lamina
from lamina.models import Llama, load
from lamina.models.generation import decoding, kv_cache
from lamina.models.generation.streaming import StopStrings

PROMPT, OTHER = [5, 80, 31, 7, 200], [5, 80, 9, 14]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def model():
    return random_llama()


@pytest.fixture
def traces(monkeypatch):
    made = []
    monkeypatch.setattr(decoding, "trace", lambda *arguments: made.append(1) or lamina.trace(*arguments))
    return made


def uncached(model, prompt, count=4):
    ids = list(prompt)
    with lamina.no_grad():
        for _ in range(count):
            ids.append(int(model([ids])[0, -1].argmax()))
    return ids[len(prompt) :]


def greedy(model, prompt, count=4):
    return model.generate(prompt, max_new_tokens=count, temperature=0, ignore_eos=True)


def reused(model, prompt):
    stream = model.stream(prompt, max_new_tokens=1, ignore_eos=True)
    assert list(stream) == uncached(model, prompt, 1)
    return stream.report.reused_tokens


def test_greedy_ids_are_those_of_the_forward_pass(model):
    expected = uncached(model, PROMPT, 8)
    assert len(set(expected)) > 4
    for prompt in PROMPT, tuple(PROMPT), np.array(PROMPT), lamina.tensor([PROMPT], device="reference"):
        assert greedy(model, prompt, 8) == expected
    assert greedy(model, PROMPT, 0) == []


def test_a_long_prompt_is_read_in_pieces_and_a_cache_that_grows_is_traced_again(model, monkeypatch, traces):
    monkeypatch.setattr(decoding, "PREFILL_TOKENS", 7)
    monkeypatch.setattr(kv_cache, "_FIRST_CAPACITY", 64)
    prompt, lengths, logits_after = list(range(60)), [], model.logits_after
    model.logits_after = lambda ids, *rest: lengths.append(len(ids)) or logits_after(ids, *rest)
    assert greedy(model, prompt, 8) == uncached(model, prompt, 8)
    assert lengths == [7] * 8 + [4, 1, 1]
    assert len(traces) == 2


def test_the_step_is_traced_once_and_after_the_first_token(model, traces):
    stream = model.stream(PROMPT, max_new_tokens=3)
    next(stream)
    assert not traces
    list(stream)
    assert greedy(model, OTHER) == uncached(model, OTHER)
    assert len(traces) == 1


def test_the_common_prefix_is_reused(model):
    new = greedy(model, PROMPT)
    assert reused(model, [*PROMPT, *new, 1]) == len(PROMPT) + 3
    assert reused(model, PROMPT) == len(PROMPT) - 1
    assert reused(model, OTHER) == 2
    assert reused(model, [1]) == 0


class Negating(lamina.nn.Linear):
    def forward(self, x):
        return -super().forward(x)


def _values(model):
    return model.model.layers[0].self_attn.v_proj


@pytest.mark.parametrize(
    "change",
    [
        lambda model: _values(model).weight.data.neg_(),
        lambda model: setattr(_values(model).weight, "data", -_values(model).weight.data),
        lambda model: setattr(_values(model), "weight", lamina.nn.Parameter(-_values(model).weight.data)),
        lambda model: setattr(model.model.layers[0].self_attn, "v_proj", lamina.nn.Identity()),
        lambda model: setattr(model.model.layers[0].self_attn, "scale", -3.0),
        lambda model: _values(model).register_forward_hook(lambda module, inputs, output: -output),
        lambda model: setattr(_values(model), "forward", lambda x: -x),
        lambda model: setattr(_values(model), "__class__", Negating),
        lambda model: setattr(model.model.layers[0], "rope", None),
        lambda model: model.model.layers[0].rope.divisors.fill(0.01),
        lambda model: setattr(model, "forward", lambda ids: -Llama.forward(model, ids)),
        lambda model: model.register_forward_hook(lambda module, inputs, output: -output),
    ],
    ids=[
        "written",
        "data",
        "replaced",
        "submodule",
        "setting",
        "hook",
        "forward",
        "class",
        "none",
        "array",
        "top_forward",
        "top_hook",
    ],
)
def test_a_changed_model_is_never_answered_from_the_cache(model, change):
    before = greedy(model, PROMPT)
    change(model)
    assert greedy(model, PROMPT) == uncached(model, PROMPT) != before


def test_a_forward_that_is_replaced_on_a_class_is_followed(model, monkeypatch):
    before, forward = greedy(model, PROMPT), lamina.nn.Linear.forward
    monkeypatch.setattr(lamina.nn.Linear, "forward", lambda self, x: -forward(self, x))
    assert greedy(model, PROMPT) == uncached(model, PROMPT) != before
    monkeypatch.undo()
    assert greedy(model, PROMPT) == before


def test_what_a_replaced_forward_reads_is_followed_and_nothing_else_drops_the_cache(model, traces):
    settings, shift, forward = {"gain": 1}, lamina.zeros(16, device="reference"), _values(model).forward
    _values(model).forward = lambda x: forward(x) * settings["gain"] + shift
    for change in lambda: settings.update(gain=-1), lambda: shift.add_(3):
        before = greedy(model, PROMPT)
        assert reused(model, PROMPT) == len(PROMPT) - 1
        change()
        assert greedy(model, PROMPT) == uncached(model, PROMPT) != before
    assert len(traces) == 3


@pytest.mark.parametrize("in_place", [False, True])
def test_a_changed_config_is_followed(in_place):
    model = tiny_model("gemma2")

    def draws(model):
        return model.generate([1, 2], max_new_tokens=12, temperature=0.1, seed=0)

    before = draws(model)
    if in_place:
        vars(model.config)["final_logit_softcapping"] = 0.01
    else:
        model.config = replace(model.config, final_logit_softcapping=0.01)
    assert draws(model) == draws(tiny_model("gemma2", final_logit_softcapping=0.01)) != before


def test_a_compiled_forward_keeps_the_cache_and_autocast_does_not(model):
    model.forward = lamina.compile(model.forward)
    greedy(model, PROMPT)
    assert reused(model, PROMPT) == len(PROMPT) - 1
    with lamina.autocast("reference"):
        assert reused(model, PROMPT) == 0


def test_manual_seed_repeats_draws_that_have_no_seed(model):
    def draws(seed):
        lamina.manual_seed(seed)
        return [model.generate(PROMPT, max_new_tokens=4, temperature=9) for _ in range(2)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert first[0] != first[1]


def test_a_write_through_numpy_is_not_missed(model):
    array = _values(model).weight.detach().numpy()
    before = greedy(model, PROMPT)
    array *= -1
    assert greedy(model, PROMPT) == uncached(model, PROMPT) != before


def test_a_hook_sees_every_token(model):
    lengths = []
    _values(model).register_forward_hook(lambda module, inputs, output: lengths.append(len(output)))
    greedy(model, PROMPT, 3), greedy(model, PROMPT, 3)
    assert lengths == [len(PROMPT), 1, 1] * 2


def test_a_model_in_training_generates_as_in_evaluation(model):
    expected = uncached(model, PROMPT)
    model.model.norm = lamina.nn.Sequential(model.model.norm, lamina.nn.Dropout(0.9))
    model.train().lm_head.eval()
    for token, wanted in zip(model.stream(PROMPT, max_new_tokens=4), expected, strict=True):
        assert (token, lamina.is_grad_enabled(), model.training, model.lm_head.training) == (wanted, True, True, False)


def test_interleaved_streams_and_threads_are_each_right(model):
    prompts = [PROMPT, OTHER, PROMPT[:3]]
    expected = [uncached(model, prompt) for prompt in prompts]
    streams = [model.stream(prompt, max_new_tokens=4) for prompt in prompts]
    assert [list(each) for each in zip(*zip(*streams))] == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: greedy(model, prompt), prompts * 2)) == expected * 2


def test_an_abandoned_stream_gives_the_cache_back(model, tokenizer):
    model.tokenizer = tokenizer
    next(model.stream("abcdef"))
    assert reused(model, tokenizer.encode("abcdefg")) == 6


def test_an_interruption_after_the_cache_was_written_leaves_it_consistent(model, monkeypatch):
    new, logits = greedy(model, PROMPT), decoding._logits

    def interrupted(*arguments):
        logits(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(decoding, "_logits", interrupted)
    with pytest.raises(KeyboardInterrupt):
        greedy(model, OTHER)
    monkeypatch.undo()
    assert lamina.is_grad_enabled()
    assert reused(model, PROMPT + new) == 2


def test_copies_carry_no_cache_and_a_model_is_freed_at_once():
    model = random_llama()
    size, expected = len(pickle.dumps(model)), greedy(model, PROMPT)
    assert len(pickle.dumps(model)) < size + 500
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert reused(twin, PROMPT) == 0
        assert greedy(twin, PROMPT) == expected
    gc.disable()
    try:
        reference = weakref.ref(model)
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_a_seed_repeats_and_the_published_defaults_apply(tmp_path):
    random_llama().save(tmp_path)
    settings = {"do_sample": True, "temperature": 5.0, "eos_token_id": [uncached(random_llama(), PROMPT)[2], 0]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    model = load(tmp_path, device="reference")  # it has no tokenizer

    def draw(**options):
        return model.generate(PROMPT, max_new_tokens=5, **options)

    assert draw(seed=1) == draw(seed=1, temperature=5) != draw(seed=2)
    assert draw(seed=1) != draw(seed=1, temperature=1)
    assert draw(temperature=0) == uncached(model, PROMPT, 2)


def test_text_streams_in_whole_characters_and_ends_before_the_end_token(tokenizer):
    model = reciting(tokenizer, "a魚é!")
    stream = model.stream("x=")
    assert list(stream) == ["a", "魚", "é", "!"]
    assert (stream.report.ending, stream.report.prompt_tokens, stream.report.new_tokens) == ("end", 2, 7)
    assert model.generate("=", max_new_tokens=2) == "a\N{REPLACEMENT CHARACTER}"
    assert model.generate(tokenizer.encode("é"), max_new_tokens=3, ignore_eos=True)[:2] == [*tokenizer.encode("!"), END]


def test_stops(tokenizer):
    model = reciting(tokenizer, "abcdef")
    stream = model.stream("=", stop=["bcx", "de"])
    assert (list(stream), stream.report.ending) == (["a", "bc"], "stop")
    assert model.generate("=", stop="efg") == "abcdef"
    assert model.generate("=", stop=tokenizer.encode("c")) == "ab"
    assert model.generate(tokenizer.encode("="), stop="cd") == tokenizer.encode("abcd")


@pytest.mark.parametrize("size", [1, 2, 3, 20])
@pytest.mark.parametrize(
    ("stops", "expected"), [(["aab"], "xa"), (["aaabc", "b"], "xaaa"), (["cz"], "xaaabc"), (["x"], ""), ([], "xaaabc")]
)
def test_stop_strings_do_not_depend_on_where_pieces_are_cut(size, stops, expected):
    matcher, text = StopStrings(stops), ""
    for start in range(0, 6, size):
        text += "" if matcher.is_met else matcher.push("xaaabc"[start : start + size])
    assert text + matcher.finish("") == expected


def test_chat_applies_the_template_and_reuses_earlier_turns(tokenizer):
    model = reciting(tokenizer, " Hi.")
    assert model.chat(HELLO) == "Hi."
    stream = model.stream_chat([*HELLO, {"role": "assistant", "content": "Hi."}, *HELLO])
    assert "".join(stream) == "Hi."
    assert stream.report.reused_tokens == len(tokenizer.encode("u:Hello<end>"))


def test_an_empty_prompt_starts_from_the_first_token_if_there_is_one(tokenizer, tmp_path):
    model = random_llama(tokenizer)
    assert greedy(model, []) == uncached(model, [START])
    assert greedy(model, "") == tokenizer.decode(uncached(model, [START]), skip_special_tokens=True)
    with pytest.raises(ValueError, match=r"prompt is empty.*no beginning-of-text"):
        random_llama(write_tokenizer(tmp_path, bos_token=None)).generate("")


def test_the_context_is_a_limit_that_is_spoken_of(model):
    model.context = 8
    with pytest.raises(ValueError, match=r"prompt has 9 tokens.*holds 8"):
        model.stream([1] * 9)
    with pytest.warns(UserWarning, match="context of 8 tokens is full after 3 new ones"):
        assert greedy(model, PROMPT, None) == uncached(model, PROMPT, 3)
    assert len(greedy(model, PROMPT, 3)) == 3


@pytest.mark.parametrize(
    ("prompt", "options", "error", "cause"),
    [
        ([1, 258], {}, ValueError, "id 258.*0 to 257"),
        ([-1], {}, ValueError, "id -1"),
        ([1.5], {}, TypeError, "holds a float"),
        (["a", "b"], {}, TypeError, "holds a str"),
        (HELLO, {}, TypeError, "use chat"),
        (b"ab", {}, TypeError, "got bytes"),
        (np.zeros((2, 3), int), {}, ValueError, r"one sequence.*\(2, 3\)"),
        ([1], {"max_new_tokens": -1}, ValueError, "max_new_tokens"),
        ([1], {"seed": 0.5}, TypeError, "seed"),
        ([1], {"top_p": 2}, ValueError, "top_p"),
        ([1], {"stop": ""}, ValueError, "stop string cannot be empty"),
        ([1], {"stop": [None]}, TypeError, "stop takes"),
        ([1], {"do_sample": True}, TypeError, "unknown option 'do_sample'.*temperature"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_iterated(model, prompt, options, error, cause):
    with pytest.raises(error, match=cause):
        model.stream(prompt, **options)


@pytest.mark.parametrize(
    ("messages", "cause"), [("Hello", "list of messages"), ([], "at least one"), ([{"role": "user"}], "message 0")]
)
def test_bad_messages_are_named(tokenizer, messages, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        random_llama(tokenizer).chat(messages)
