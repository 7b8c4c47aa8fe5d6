"""llama.cpp's file types, such as Q4_K_M: which type each matrix of a model gets."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

Layers = Callable[[int, int], bool]  # whether a rule covers this layer, of so many


def _all(layer: int, count: int) -> bool:
    return True


def _first(number: int) -> Layers:
    return lambda layer, count: layer < number


def _first_part(parts: int) -> Layers:
    return lambda layer, count: layer < count // parts


def _more_bits(layer: int, count: int) -> bool:
    """The first and last eighths, and every third layer between them."""
    return not count // 8 <= layer < 7 * count // 8 or (layer - count // 8) % 3 == 2


@dataclass(frozen=True)
class FileType:
    """A mix of tensor types. An error costs most in the output matrix, and next in the values and down projections."""

    id: int  # general.file_type
    body: str
    rules: tuple[tuple[str, Layers, str], ...] = ()  # role, layers, type; the first that applies wins
    output: str = "Q6_K"

    def type_for(self, name: str, layers: int, *, is_tied: bool) -> str:
        """The type of the matrix that GGUF calls `name`, in a model of so many layers."""
        if name == "output.weight" or (is_tied and name == "token_embd.weight"):
            return self.output
        if match := re.fullmatch(r"blk\.(\d+)\.(\w+?)(?:_exps)?\.weight", name):
            own_role = "attn_v" if match[2] == "attn_qkv" else match[2]  # a joint matrix holds the values too
            for role, covers, type in self.rules:
                if role == own_role and covers(int(match[1]), layers):
                    return type
        return self.body


def _each(type: str, layers: Layers, *roles: str) -> tuple[tuple[str, Layers, str], ...]:
    return tuple((role, layers, type) for role in roles)


FILE_TYPES = {
    "F32": FileType(0, "F32", output="F32"),
    "F16": FileType(1, "F16", output="F16"),
    "BF16": FileType(32, "BF16", output="BF16"),
    "Q8_0": FileType(7, "Q8_0", output="Q8_0"),
    "Q6_K": FileType(18, "Q6_K"),
    "Q5_K_M": FileType(17, "Q5_K", _each("Q6_K", _more_bits, "attn_v", "ffn_down")),
    "Q5_K_S": FileType(16, "Q5_K"),
    "Q5_1": FileType(9, "Q5_1"),
    "Q5_0": FileType(8, "Q5_0"),
    "Q4_K_M": FileType(15, "Q4_K", _each("Q6_K", _more_bits, "attn_v", "ffn_down")),
    "Q4_K_S": FileType(14, "Q4_K", _each("Q5_K", _first(4), "attn_v") + _each("Q5_K", _first_part(8), "ffn_down")),
    "Q4_1": FileType(3, "Q4_1"),
    "Q4_0": FileType(2, "Q4_0"),
    "IQ4_NL": FileType(25, "IQ4_NL", _each("Q5_K", _first_part(8), "ffn_down")),
    "IQ4_XS": FileType(30, "IQ4_XS", _each("Q5_K", _first_part(8), "ffn_down")),
    "Q3_K_L": FileType(13, "Q3_K", _each("Q5_K", _all, "attn_v", "attn_output", "ffn_down")),
    "Q3_K_M": FileType(
        12,
        "Q3_K",
        _each("Q5_K", _first(2), "attn_v")
        + _each("Q5_K", _first_part(16), "ffn_down")
        + _each("Q4_K", _all, "attn_v", "attn_output", "ffn_down"),
    ),
    "Q3_K_S": FileType(11, "Q3_K"),
    "Q2_K": FileType(10, "Q2_K", _each("Q3_K", _all, "attn_v", "attn_output", "ffn_down")),
}

# What stands in for a type when rows are no multiple of its block. Each has smaller blocks and no fewer bits.
FALLBACKS = {
    **dict.fromkeys(("Q2_K", "Q3_K", "IQ4_XS"), "IQ4_NL"),
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
    **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL"), "F16"),
}


def file_type_named(name: str) -> str:
    """The key in `FILE_TYPES` for a name in any case. As in llama.cpp, Q4_K means Q4_K_M."""
    for key in str(name).upper(), f"{name}_M".upper():
        if key in FILE_TYPES:
            return key
    raise ValueError(f"cannot write the file type {name!r}: the types are {', '.join(FILE_TYPES)}")
