"""The same ids as transformers, llama.cpp and SentencePiece."""

import functools
import io
import json
import random
import shutil
import unicodedata
from pathlib import Path

import llama_cpp
import pytest
import sentencepiece
import tokenizers
import transformers
from huggingface_hub import snapshot_download
from llama_cpp._internals import LlamaModel

from lamina.io import gguf
from lamina.models.gguf.tokenizer_metadata import from_metadata, metadata_for
from lamina.models.tokenizer import load_tokenizer
from lamina.models.tokenizers.pre_tokenizers import KNOWN, WITH_NFC

SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
MINILM, ROBERTA = "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"
FRAGMENTS = [
    *[
        "Hello",
        "world",
        "the",
        "and",
        "it's",
        "we'LL",
        "I'd",
        "DON'T",
        "camelCase",
        "HTTPServer",
        "snake_case",
        "1",
        "42",
        "1234567",
        "3.14",
        "$5",
        "10%",
        "x2",
    ],
    *[
        "naïve",
        "Größe",
        "Привет",
        "κόσμε",
        "你好世界",
        "こんにちは",
        "한국어",
        "नमस्ते",
        "مرحبا",
        "٣٤٥",
        "½",
        "🙂",
        "👩\u200d👩\u200d👧",
        "，",
        "。",
        "…",
        "“q”",
        "—",
        "!",
        "?!",
        "(",
        ")",
        "/",
        "<=",
        "`",
    ],
    *[" ", " ", " ", " ", "  ", "    ", " " * 19, "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "e\u0301"],
]
CHAT = [
    {"role": "user", "content": "Hi <b> é"},
    {"role": "assistant", "content": " Hello.\n"},
    {"role": "user", "content": "2+2?"},
]


def texts(*more, count=150, seed=0):
    chance = random.Random(seed)
    return ["", *("".join(chance.choices([*FRAGMENTS, *more], k=chance.randint(1, 14))) for _ in range(count))]


def streamed(tokenizer, ids):
    decoder = tokenizer.decoder()
    return "".join(map(decoder.push, ids)) + decoder.finish()


def published(name, folder, without=None):
    wanted = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt"]
    snapshot = snapshot_download(name, allow_patterns=wanted)
    for pattern in wanted:
        for path in Path(snapshot).glob(pattern):
            if path.name != without:
                shutil.copyfile(path, folder / path.name)
    return folder


@functools.cache
def _silence():
    """The package's own logger fails on lines that llama.cpp cuts inside a character."""
    return llama_cpp.llama_log_callback(lambda level, text, data: None)


def assert_same_as_llama_cpp(metadata, path, samples):
    llama_cpp.llama_log_set(_silence(), None)
    gguf.write(path, {"general.architecture": "llama", **metadata}, {})
    parameters = llama_cpp.llama_model_default_params()
    parameters.vocab_only = True
    theirs, ours = LlamaModel(path_model=str(path), params=parameters, verbose=False), load_tokenizer(path)
    try:
        for text in samples:
            assert ours.encode(text) == theirs.tokenize(text.encode(), True, True), repr(text)
    finally:
        theirs.close()
    return ours


@pytest.mark.parametrize(
    ("name", "without"),
    [(SMOLLM, None), *[(name, without) for name in (GPT2, MINILM, ROBERTA) for without in (None, "tokenizer.json")]],
)
def test_published_tokenizers(name, without, tmp_path):
    ours = load_tokenizer(published(name, tmp_path, without))
    # The class that SmolLM2 names would rebuild the pre-tokenizer, and lose the model's rule for digits.
    reader = transformers.PreTrainedTokenizerFast if name == SMOLLM else transformers.AutoTokenizer
    theirs = reader.from_pretrained(tmp_path)
    samples = texts(*theirs.all_special_tokens)
    for text in samples:
        ids = ours.encode(text)
        assert ids == theirs.encode(text), repr(text)
        assert ours.decode(ids) == theirs.decode(ids, clean_up_tokenization_spaces=False)
    assert ours.encode_batch(samples, max_length=9) == theirs(samples, max_length=9, truncation=True)["input_ids"]
    assert (ours.bos_id, ours.eos_id, ours.pad_id) == (theirs.bos_token_id, theirs.eos_token_id, theirs.pad_token_id)


def test_smollm_through_gguf_and_back(tmp_path):
    original = load_tokenizer(published(SMOLLM, tmp_path))
    samples = texts("<|im_start|>", "<|im_end|>")
    ours = assert_same_as_llama_cpp(metadata_for(original), tmp_path / "vocabulary.gguf", samples)
    ours.save(tmp_path / "saved")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert ours.encode_batch(samples) == original.encode_batch(samples) == theirs(samples)["input_ids"]
    assert ours.encode_chat(CHAT) == theirs.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]


def test_the_template_dialect(tmp_path):
    ours = load_tokenizer(published(SMOLLM, tmp_path))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ours.chat_template = theirs.chat_template = """{{ bos_token }}{{ strftime_now("%%") }}{{ tools is none }}
    {% set seen = namespace(count=0) %}
    {% for message in messages %}
        {% if loop.index == 3 %}{% break %}{% endif %}
        {% set seen.count = seen.count + 1 %}
        {% generation %}{{ message | tojson(indent=2) }} {{ message.content | trim }}{% endgeneration %}
    {% endfor %}
    {{ seen.count * "-" }}{{ mood }}{{ missing }}{{ eos_token }}\n"""
    assert ours.apply_chat_template(CHAT, mood="calm") == theirs.apply_chat_template(CHAT, mood="calm", tokenize=False)


@pytest.fixture(scope="module")
def unsplit_vocabulary():
    """Trained with no cuts between words, so that any wrong cut changes the ids."""
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet, special = trained.pre_tokenizer.alphabet(), ["<s>", "</s>", "<think>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    trained.train_from_iterator(texts(count=2000, seed=1), trainer)
    model = json.loads(trained.to_str())["model"]
    tokens = [*dict.fromkeys([*sorted(model["vocab"], key=model["vocab"].get), "ĠHelloworld", "Helloworld"])]
    keys = {"model": "gpt2", "tokens": tokens, "merges": [" ".join(pair) for pair in model["merges"]]}
    keys |= {"token_type": [3, 3, 4] + [1] * (len(tokens) - 3), "bos_token_id": 0, "eos_token_id": 1}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


@pytest.mark.parametrize("name", [name for known in KNOWN for name in known.names])
def test_every_pre_tokenizer(name, unsplit_vocabulary, tmp_path):
    metadata = unsplit_vocabulary | {"tokenizer.ggml.pre": name}
    samples = ["Helloworld", *texts("</s>", "<think>")]
    # llama.cpp approximates these models' patterns, where Lamina keeps them as they are.
    if name in ("tekken", "pixtral", "gpt-4o", "llama4"):  # It knows the case of ASCII letters only.
        samples = ["".join(c for c in text if c.isascii() or c.upper() == c.lower()) for text in samples]
    if name in WITH_NFC:  # It does not compose accents.
        samples = [unicodedata.normalize("NFC", text) for text in samples]
    if name in ("deepseek-coder", "deepseek-llm"):  # It takes a wide space out of the ranges that include it.
        samples = [text.replace("\u3000", " ") for text in samples]
    assert_same_as_llama_cpp(metadata, tmp_path / "vocabulary.gguf", samples)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("qwen2", "Qwen2Tokenizer"),
        ("olmo", "GPTNeoXTokenizer"),
        ("command-r", "CohereTokenizer"),
        ("gpt-2", "GPT2Tokenizer"),
    ],
)
def test_a_gguf_file_composes_accents_where_its_model_does(name, kind, unsplit_vocabulary):
    tokens, merges = (unsplit_vocabulary[f"tokenizer.ggml.{key}"] for key in ("tokens", "merges"))
    vocabulary = {token: index for index, token in enumerate(tokens)}
    theirs = getattr(transformers, kind)(vocab=vocabulary, merges=[tuple(merge.split()) for merge in merges])
    ours = from_metadata(unsplit_vocabulary | {"tokenizer.ggml.pre": name})
    for text in texts("o\u0308", "\u212b", count=40):
        assert ours.encode(text, False) == theirs.encode(text, add_special_tokens=False), repr(text)


def train_sentence_piece(folder, settings=(), **options):
    model = io.BytesIO()
    lines = iter(texts(count=2000, seed=1))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=600, hard_vocab_limit=False, minloglevel=2, **options
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", **dict(settings)}))
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


AS_LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "split_digits": True,
}
AS_GEMMA = AS_LLAMA | {"add_dummy_prefix": False, "user_defined_symbols": ["<b>", "▁▁", "▁▁▁", "\n\n"]}


@pytest.mark.parametrize("options", [AS_LLAMA, AS_GEMMA, {"model_type": "bpe"}, {"model_type": "unigram"}])
def test_sentence_piece_models(options, tmp_path):
    theirs, ours = train_sentence_piece(tmp_path, **options), load_tokenizer(tmp_path)
    for text in texts("unseen: ж∑🦀", "<b>"):
        assert ours.encode(text) == theirs.encode(text, add_bos=True), repr(text)
        if options.get("byte_fallback"):
            assert ours.decode(ours.encode(text), skip_special_tokens=True) == text


def test_sentence_piece_without_the_legacy_space(tmp_path):
    train_sentence_piece(tmp_path, {"legacy": False, "add_bos_token": True}, **AS_LLAMA)
    ours, theirs = load_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in texts("</s>", "🦀"):
        assert ours.encode(text) == theirs.encode(text), repr(text)


@pytest.mark.parametrize(("options", "name"), [(AS_LLAMA, "a model"), (AS_GEMMA, "a model"), (AS_LLAMA, "Phi3")])
def test_sentence_piece_in_gguf(options, name, tmp_path):
    trained = train_sentence_piece(tmp_path, **options)
    exported = metadata_for(load_tokenizer(tmp_path), len(trained) + 2)
    exported["tokenizer.ggml.tokens"][-1], exported["tokenizer.ggml.token_type"][-1] = "<|endoftext|>", 3
    with_own_scores = exported | {"tokenizer.ggml.scores": [*map(trained.get_score, range(len(trained))), 0.0, 0.0]}
    for metadata in (exported, with_own_scores):
        samples = texts("</s>", "<s>", "🦀", "<b>")
        if name == "Phi3":  # llama.cpp lets its special tokens swallow only ASCII whitespace.
            samples = [text.replace("\u3000", " ").replace("\u00a0", " ") for text in samples]
        ours = assert_same_as_llama_cpp(metadata | {"general.name": name}, tmp_path / "vocabulary.gguf", samples)
        for text in texts("🦀") if name == "a model" else ():
            ids = ours.encode(text, add_special_tokens=False)
            assert ids == trained.encode(text), repr(text)
            assert streamed(ours, ids) == (" " if text and options is AS_LLAMA else "") + text
