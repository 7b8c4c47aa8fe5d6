"""How byte-level BPE models cut text into words. A GGUF file has only a name for this, in `tokenizer.ggml.pre`."""

from dataclasses import dataclass
from typing import Any

from lamina.base.extras import require
from lamina.models.tokenizers.vocabularies import TokenizerError


@dataclass(frozen=True)
class PreTokenizer:
    names: tuple[str, ...]
    patterns: tuple[str, ...]  # Each cuts the words that the one before it left.
    whole_words: bool = False  # A word that is in the vocabulary skips the merges.
    adds_bos: bool = False  # Unless the file says otherwise.

    def build(self) -> Any:
        library = require("tokenizers", "models")
        stages = library.pre_tokenizers
        cuts = [stages.Split(library.Regex(pattern), "isolated") for pattern in self.patterns]
        return stages.Sequence([*cuts, stages.ByteLevel(add_prefix_space=False, use_regex=False)])


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_IDEOGRAPHS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"


def _words(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}|{_SYMBOLS}[\r\n]*|{_SPACES}"


def _words_by_case(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}|{_SYMBOLS}[\r\n/]*|{_SPACES}"


KNOWN = (
    PreTokenizer(("gpt-2", "phi-2", "mpt", "olmo", "jais", "roberta-bpe", "gigachat", "exaone4", "trillion"), (_GPT2,)),
    PreTokenizer(("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"), (_DIGIT, _GPT2)),
    PreTokenizer(
        ("llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"),
        (_words(_THREE_DIGITS),),
        whole_words=True,
        adds_bos=True,
    ),
    PreTokenizer(("dbrx", "smaug-bpe", "glm4", "chatglm-bpe"), (_words(_THREE_DIGITS),)),
    PreTokenizer(("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan"), (_words(_DIGIT),)),
    PreTokenizer(("tekken", "pixtral"), (_words_by_case("", _DIGIT),), whole_words=True, adds_bos=True),
    PreTokenizer(("gpt-4o", "llama4"), (_words_by_case(f"{_CONTRACTION}?", _THREE_DIGITS),)),
    PreTokenizer(("deepseek-coder",), (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _IDEOGRAPHS, _DIGIT)),
    PreTokenizer(
        ("deepseek-llm",),
        (
            r"[\r\n]",
            r"\s?[[\p{Lu}\p{Ll}\p{Lt}]&&[^\u0561-\u0588\u10d0-\u10ff\x{1d400}-\x{1d7ff}]]+",
            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
            r"\s+\z",
            _IDEOGRAPHS,
            r"\p{N}+",
        ),
    ),
    PreTokenizer(
        ("deepseek-v3", "hunyuan-dense"),
        (
            _THREE_DIGITS,
            "[\u4e00-\u9fa5\u3040-\u30ff]+",
            r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
        ),
    ),
    PreTokenizer(("falcon",), (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    PreTokenizer(("bloom", "poro-chat", "gpt3-finnish"), (_BLOOM,)),
    PreTokenizer(("viking",), (_BLOOM, _DIGIT)),
    PreTokenizer(("default",), (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
)

# The models that compose accents with their letters before they cut. Only newer GGUF files say so themselves.
WITH_NFC = frozenset(("qwen2", "deepseek-r1-qwen", "olmo", "mpt", "command-r"))

# Each of the known pre-tokenizers cuts this differently.
_PROBE = (
    "He'd SAID we'LL pay $1234567.89,  or x2 + 10% (camelCase HTTPServer)!\n\n\tif a_b:/\n/ `q`\r\n"
    "  naïve e\u0301 Привет 你好，世界。こんにちは 한국어 नमस्ते ٣٤٥٦ ½² 🙂🙂 a   1  \n "
)


def find(name: str) -> PreTokenizer:
    for known in KNOWN:
        if name in known.names:
            return known
    names = ", ".join(sorted(name for known in KNOWN for name in known.names))
    raise TokenizerError(f"the pre-tokenizer {name!r} is not supported. These are: {names}")


def identify(splitter: Any, whole_words: bool) -> PreTokenizer | None:
    """The known pre-tokenizer that cuts text as this one does, since one rule has many spellings."""

    def words(splitter: Any) -> list[str]:
        return [word for word, _ in splitter.pre_tokenize_str(_PROBE)]

    alike = [known for known in KNOWN if words(known.build()) == words(splitter)]
    return min(alike, key=lambda known: known.whole_words != whole_words, default=None)
