import json
import random

import numpy as np
import pytest
from tokenizers import pre_tokenizers

import lamina
from lamina.io import gguf
from lamina.models.gguf.tokenizer_metadata import from_metadata, metadata_for
from lamina.models.tokenizer import TokenizerError, load_tokenizer
from lamina.models.tokenizers.pre_tokenizers import KNOWN, identify

MERGES = ["h e", "l l", "he ll", "hell o", "Ġ hello", "1 2", "Ġ ð"]
BYTE_LEVEL = ["<s>", "</s>", "<|turn|>", "<think>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
BYTE_LEVEL += [*(merge.replace(" ", "") for merge in MERGES), "unmerged"]
PIECES = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "bc": -1.0, "ab": -2.0, "▁a": -3.0, "▁abc": -4.0}
SENTENCE_PIECE = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}<|turn|>\n{% endfor %}"
TEXT = " hello  abc 12 naïve 🙂你好\r\n\tend "


def prefixed(keys):
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


def byte_level(**changes):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": BYTE_LEVEL, "merges": MERGES, "bos_token_id": 0}
    keys |= {"eos_token_id": 1, "token_type": [3, 3, 3, 4] + [1] * (len(BYTE_LEVEL) - 4)}
    return from_metadata(prefixed(keys | changes) | {"tokenizer.chat_template": TEMPLATE})


def sentence_piece(**changes):
    keys = {"model": "llama", "tokens": SENTENCE_PIECE, "scores": [0.0] * 259 + list(PIECES.values())}
    return from_metadata(prefixed(keys | {"token_type": [2, 3, 3] + [6] * 256 + [1] * len(PIECES)} | changes))


def tokens(tokenizer, text):
    return [tokenizer.pipeline.id_to_token(index) for index in tokenizer.encode(text)]


def write(folder, **files):
    """Write as Windows does, with a BOM and CRLF. `config_json=` is config.json."""
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (folder / ".".join(name.rsplit("_", 1))).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


def test_the_pre_tokenizer_is_the_models_own():
    assert tokens(byte_level(), "12 hello") == ["12", "Ġhello"]
    assert tokens(byte_level(pre="smollm"), "12 hello") == ["1", "2", "Ġhello"]
    assert tokens(byte_level(pre="llama-bpe"), "unmerged") == ["<s>", "unmerged"]
    assert len(tokens(byte_level(pre="dbrx"), "unmerged")) == 8
    with pytest.warns(UserWarning, match="names no pre-tokenizer"):
        byte_level(pre=None)


def test_each_pre_tokenizer_is_told_from_the_others():
    assert [identify(known.build(), known.whole_words) for known in KNOWN] == list(KNOWN)


def test_merges_may_be_pairs():
    assert byte_level(merges=[merge.split() for merge in MERGES]).encode(TEXT) == byte_level().encode(TEXT)


def test_control_tokens_are_skipped_and_user_defined_ones_kept():
    tokenizer = byte_level(add_bos_token=True, add_eos_token=True)
    assert tokenizer.encode("<think><|turn|>") == [0, 3, 2, 1]
    assert tokenizer.encode("<think>", add_special_tokens=False) == [3]
    assert tokenizer.decode([0, 3, 2], skip_special_tokens=True) == "<think>"
    assert tokenizer.decode(lamina.tensor([0, 3, 9999], device="reference")) == "<s><think>"


def test_sentence_piece_joins_the_best_pair_first():
    assert tokens(sentence_piece(), "abc ab") == ["<s>", "▁abc", "▁", "ab"]
    assert tokens(sentence_piece(add_bos_token=False), "é</s>a") == ["▁", "<0xC3>", "<0xA9>", "</s>", "▁a"]
    assert tokens(sentence_piece(add_space_prefix=False), "abc") == ["<s>", "a", "bc"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": "novel"}, "pre-tokenizer 'novel' is not supported"),
        ({"model": "rwkv"}, "'rwkv' tokenizer"),
        ({"tokens": None}, "holds no tokenizer"),
        ({"tokens": 7}, "damaged"),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["a b c"]}, "not a pair"),
        ({"merges": ["z z"]}, "damaged"),
        ({"token_type": [1]}, "token_type has 1 entries"),
        ({"eos_token_id": 9999}, "eos_token_id is 9999"),
    ],
)
def test_bad_metadata_is_refused_by_name(changes, message):
    with pytest.raises(TokenizerError, match=message):
        byte_level(**changes)


@pytest.mark.parametrize("build", [byte_level, sentence_piece])
def test_streaming_gives_whole_characters_and_every_space(build):
    tokenizer = build()
    ids, decoder = tokenizer.encode(TEXT), tokenizer.decoder()
    assert tokenizer.decode(ids, skip_special_tokens=True) == TEXT
    pieces = [decoder.push(index) for index in [*ids, tokenizer.eos_id]]
    assert "".join(pieces) == (" " if build is sentence_piece else "") + TEXT
    assert "🙂" in pieces and "你" in pieces
    assert decoder.finish() == ""


def test_streaming_bytes_that_are_not_text():
    tokenizer, chance = byte_level(), random.Random(0)
    decoder = tokenizer.decoder()
    assert (decoder.push(BYTE_LEVEL.index("Ġð")), decoder.finish()) == (" ", "\ufffd")
    for _ in range(50):
        ids = chance.choices(range(len(BYTE_LEVEL) + 5), k=20)
        assert "".join(map(decoder.push, ids)) + decoder.finish() == tokenizer.decode(ids, skip_special_tokens=True)


def test_stop_ids_come_from_every_place(tmp_path):
    assert byte_level(eot_token_id=3).stop_ids == {1, 2, 3}
    byte_level().save(tmp_path)
    write(tmp_path, config_json={"eos_token_id": 7}, generation_config_json={"eos_token_id": [8, 9]})
    assert load_tokenizer(tmp_path).stop_ids == {1, 2, 7, 8, 9}


@pytest.mark.parametrize("build", [byte_level, sentence_piece])
def test_saving_and_exporting_keep_the_ids(build, tmp_path):
    original = build(add_bos_token=True)
    original.save(tmp_path)
    saved = load_tokenizer(tmp_path)
    metadata = metadata_for(saved, saved.vocab_size + 3)
    assert np.array_equal(metadata["tokenizer.ggml.token_type"][-4:], [1, 5, 5, 5])
    gguf.write(tmp_path / "vocabulary.gguf", metadata, {})
    for copy in (saved, load_tokenizer(tmp_path / "vocabulary.gguf")):
        assert copy.encode(TEXT + "</s><think>abc") == original.encode(TEXT + "</s><think>abc")
        assert (copy.stop_ids, copy.chat_template) == (original.stop_ids, original.chat_template)


def test_truncation_and_padding_left_in_the_file_are_ignored(tmp_path):
    tokenizer = byte_level()
    tokenizer.pipeline.enable_truncation(2)
    tokenizer.pipeline.enable_padding(length=99)
    tokenizer.save(tmp_path)
    assert load_tokenizer(tmp_path).encode(TEXT) == byte_level().encode(TEXT)


def test_vocabulary_and_merges_files(tmp_path):
    write(
        tmp_path,
        vocab_json={token: index for index, token in enumerate(BYTE_LEVEL)},
        merges_txt="\n".join(["#version: 0.2", *MERGES, ""]),
        added_tokens_json={"<new>": len(BYTE_LEVEL)},
        special_tokens_map_json={"eos_token": {"content": "</s>"}},
        config_json={"model_type": "gpt2"},
    )
    assert tokens(load_tokenizer(tmp_path), "12 hello<new></s>") == ["12", "Ġhello", "<new>", "</s>"]
    with pytest.raises(TokenizerError, match="how 'clip' splits words"):
        load_tokenizer(write(tmp_path, config_json={"model_type": "clip"}))


def test_word_pieces_and_truncation(tmp_path):
    tokenizer = load_tokenizer(write(tmp_path, vocab_txt="[PAD]\n[UNK]\n[CLS]\n[SEP]\nplay\n##ing\n!\n"))
    assert tokenizer.encode_batch(["Playing! zebra", ""]) == [[2, 4, 5, 6, 1, 3], [2, 3]]
    assert tokenizer.encode_batch(["Playing!", "play"], max_length=4) == [[2, 4, 5, 3], [2, 4, 3]]
    assert (tokenizer.pad_id, tokenizer.eos_id, tokenizer.stop_ids) == (0, None, frozenset())
    with pytest.raises(ValueError, match="no room"):
        tokenizer.encode_batch(["play"], max_length=2)
    with pytest.raises(TokenizerError, match="WordPiece"):
        metadata_for(tokenizer)


def test_a_sentence_piece_model_file(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    entries = [("<unk>", 0, 2), ("<s>", 0, 3), ("</s>", 0, 3), *((piece, score, 1) for piece, score in PIECES.items())]
    model = b"".join(
        field(1, field(1, piece.encode()) + b"\x15" + np.float32(score).tobytes() + bytes([0x18, kind]))
        for piece, score, kind in entries
    ) + field(2, b"\x18\x02")
    (tmp_path / "tokenizer.model").write_bytes(model)
    write(tmp_path, config_json={"model_type": "llama"})
    assert tokens(load_tokenizer(tmp_path), "abc   abé") == ["<s>", "▁abc", "▁", "ab", "<unk>"]
    for data, message in ((model[:-4], "cut short"), (model[:30], "cut short"), (b"IQ== 0\n", "tiktoken")):
        (tmp_path / "tokenizer.model").write_bytes(data)
        with pytest.raises(TokenizerError, match=message):
            load_tokenizer(tmp_path)


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(TokenizerError, match="has no tokenizer"):
        load_tokenizer(tmp_path)
    with pytest.raises(TokenizerError, match="damaged"):
        load_tokenizer(write(tmp_path, tokenizer_json='{"model": {'))


def test_bad_arguments():
    tokenizer = byte_level()
    for call, argument, error, message in [
        (tokenizer.encode, b"bytes", TypeError, "not bytes"),
        (tokenizer.encode, "a\udce9", ValueError, "surrogate"),
        (tokenizer.encode_batch, "one text", TypeError, "list of texts"),
        (tokenizer.decode, [5, -100], ValueError, "-100"),
        (tokenizer.decode, [[5]], TypeError, "flat"),
    ]:
        with pytest.raises(error, match=message):
            call(argument)


@pytest.mark.parametrize(
    ("pre", "said", "composes"),
    [("qwen2", None, True), ("qwen2", False, False), ("gpt-2", None, False), ("gpt-2", True, True)],
)
def test_a_gguf_file_composes_accents_if_it_or_its_pre_tokenizer_says_so(pre, said, composes, tmp_path):
    keys = {"model": "gpt2", "pre": pre, "tokens": sorted(pre_tokenizers.ByteLevel.alphabet()), "merges": []}
    keys |= {} if said is None else {"normalizer.nfc": said}
    from_metadata({f"tokenizer.ggml.{key}": value for key, value in keys.items()}).save(tmp_path)
    for tokenizer in load_tokenizer(tmp_path), from_metadata(metadata_for(load_tokenizer(tmp_path))):
        assert tokenizer.decode(tokenizer.encode("e\u0301")) == ("\u00e9" if composes else "e\u0301")
