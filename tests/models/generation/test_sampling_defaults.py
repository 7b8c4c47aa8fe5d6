import json

import numpy as np
import pytest
from byte_models import END, START, reciting, write_tokenizer

from lamina.models import load
from lamina.models.export import export_gguf
from lamina.models.generation.sampling import Sampling
from lamina.models.generation.sampling_defaults import (
    choose_sampling,
    defaults_as_gguf,
    defaults_in_config,
    defaults_in_gguf,
)
from lamina.models.tokenizer import Tokenizer

LLAMA_CPP = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
LLAMA_CPP |= {"repetition_window": 64, "is_temperature_last": True}


def in_gguf(**keys):
    return defaults_in_gguf({f"general.sampling.{key}": value for key, value in keys.items()})


def test_a_config_samples_only_if_it_says_so():
    assert defaults_in_config({"do_sample": True, "top_p": None}) == {"temperature": 1, "top_k": 50}
    assert defaults_in_config({"do_sample": True, "top_k": -1}) == {"temperature": 1}
    assert defaults_in_config({"temperature": 0.7, "top_p": 0.9, "top_k": 0}) == {"top_p": 0.9}
    assert defaults_in_config({"eos_token_id": 2, "num_beams": 1, "max_length": 20, "typical_p": 1.0}) == {"top_k": 50}


def test_a_gguf_file_has_the_defaults_of_llama_cpp():
    assert in_gguf() == LLAMA_CPP
    assert in_gguf(temp=0.5, penalty_repeat=1.25) == LLAMA_CPP | {"temperature": 0.5, "repetition_penalty": 1.25}
    assert in_gguf(temp=-1, top_k=-1, top_p=1, min_p=0, penalty_last_n=-1) == {"is_temperature_last": True}
    assert defaults_in_gguf({"tokenizer.ggml.suppress_tokens": np.array([3, 4])})["suppress_tokens"] == [3, 4]


def test_a_gguf_file_may_order_and_leave_out_samplers():
    common = {"temperature": 0.8, "top_p": 0.95, "repetition_window": 64}
    assert in_gguf(sequence="dry;temp;top-p") == common
    assert in_gguf(sequence="top_p;temperature;top_k", top_k=0) == common | {"is_temperature_last": True}
    assert in_gguf(sequence="top_p") == common | {"temperature": 1, "is_temperature_last": True}


@pytest.mark.parametrize(
    "defaults", [LLAMA_CPP, {"temperature": 0.5, "top_p": 0.5}, {"repetition_penalty": 2, "suppress_tokens": [1]}]
)
def test_settings_come_back_from_gguf(defaults):
    keys, lost = defaults_as_gguf(defaults | {"no_repeat_ngram_size": 2}, 128)
    assert defaults_in_gguf(keys) == {"repetition_window": 128} | defaults
    assert lost == ["no_repeat_ngram_size"]


def test_the_caller_outranks_the_model_and_silence_is_greedy():
    published = {"temperature": 0.6, "top_p": 0.9}
    assert choose_sampling(published, {"top_p": 1, "temperature": None}, is_seeded=False) == Sampling(0.6)
    assert choose_sampling(published, {"temperature": 0}, is_seeded=True).temperature == 0
    assert choose_sampling({"top_k": 5}, {}, is_seeded=False).temperature == 0
    assert choose_sampling({}, {"top_k": 5}, is_seeded=False).temperature == 1
    assert choose_sampling({}, {}, is_seeded=True).temperature == 1


@pytest.mark.parametrize(
    ("defaults", "name", "needs_a_draw"),
    [
        (defaults_in_config({"num_beams": 4}), "num_beams = 4", False),
        (defaults_in_config({"forced_eos_token_id": 0}), "forced_eos_token_id = 0", False),
        (defaults_in_config({"typical_p": 0.5}), "typical_p = 0.5", True),
        (in_gguf(mirostat=2), "mirostat = 2", True),
        (in_gguf(sequence="top_p;top_k"), "sequence = 'top_p;top_k'", True),
    ],
)
def test_a_setting_that_lamina_lacks_is_refused_where_it_matters(defaults, name, needs_a_draw):
    with pytest.raises(NotImplementedError, match=name):
        choose_sampling(defaults, {"temperature": int(needs_a_draw)}, is_seeded=False)
    if needs_a_draw:
        assert choose_sampling(defaults, {"temperature": 0}, is_seeded=False).is_greedy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    reciting(write_tokenizer(path), "abcd").save(path)
    return path


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"max_new_tokens": 1}, "a"), ({"max_length": 3}, "ab"), ({"stop_strings": ["d"]}, "abc"), ({}, "abcd")],
)
def test_a_config_says_where_to_end(settings, expected, folder):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    model = load(folder, device="reference")
    assert model.generate("=") == expected
    assert model.generate("=", max_new_tokens=None, stop=[]) == "abcd"


def test_a_text_does_not_end_before_its_least_length(folder):
    model = load(folder, device="reference")
    ids = model.generate(model.tokenizer.encode("d"), max_new_tokens=1, min_new_tokens=1)
    assert len(ids) == 1
    assert END not in ids


def test_saving_keeps_changed_settings_and_those_of_a_gguf_file(folder, tmp_path):
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_p": 0.5, "pad_token_id": 3}')
    model = load(folder, device="reference")
    model.sampling_defaults = changed = {"temperature": 0.5, "suppress_tokens": [7]}
    model.save(tmp_path / "changed")
    assert load(tmp_path / "changed", device="reference").sampling_defaults == changed
    assert json.loads((tmp_path / "changed" / "generation_config.json").read_text())["pad_token_id"] == 3

    model.tokenizer = Tokenizer(model.tokenizer.pipeline, model.tokenizer.settings, {}, [START])
    load(export_gguf(model, tmp_path / "model.gguf", "F32").path, device="reference").save(tmp_path / "again")
    again = load(tmp_path / "again", device="reference")
    assert (again.sampling_defaults, again.stop_ids) == (changed, {END, START})
