"""Text to token ids and back."""

from lamina.models.tokenizers.tokenizer import Tokenizer, load_tokenizer
from lamina.models.tokenizers.vocabularies import TokenizerError

__all__ = ["Tokenizer", "TokenizerError", "load_tokenizer"]
