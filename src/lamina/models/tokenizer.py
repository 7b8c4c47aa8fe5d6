"""Text to token ids and back."""

from lamina.models.tokenizers.loading import load_tokenizer
from lamina.models.tokenizers.tokenizer import Tokenizer
from lamina.models.tokenizers.vocabularies import TokenizerError

__all__ = ["Tokenizer", "TokenizerError", "load_tokenizer"]
