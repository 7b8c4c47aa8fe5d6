"""Tiny models that have a tokenizer, which a GGUF file needs."""

from models.checkpoints import tiny_model
from tokenizers.pre_tokenizers import ByteLevel

from lamina.models.gguf.tokenizer_metadata import from_metadata

TOKENS = [*sorted(ByteLevel.alphabet()), "th", "the", "<|endoftext|>"]
END = len(TOKENS) - 1
WIDE = {"hidden_size": 256, "intermediate_size": 256}  # rows that every type's blocks divide


def tiny_tokenizer(**changes):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": TOKENS, "merges": ["t h", "th e"]}
    keys |= {"token_type": [1] * END + [3], "bos_token_id": END, "eos_token_id": END, **changes}
    return from_metadata({f"tokenizer.ggml.{key}": value for key, value in keys.items()})


def speaking_model(model_type="llama", **options):
    model = tiny_model(model_type, **{"vocab_size": len(TOKENS), **options})
    model.tokenizer = tiny_tokenizer()
    return model
