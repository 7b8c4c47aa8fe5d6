"""Attention with several heads, between its projections."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import zeros
from lamina.ops.array.joining import cat
from lamina.ops.nn.attention import scaled_dot_product_attention
from lamina.ops.nn.dropout import dropout
from lamina.ops.nn.padding import pad
from lamina.ops.products.matmul import linear

_NAME = "multi_head_attention_forward"


def additive_mask(mask: Tensor | None, name: str, dtype: DType) -> Tensor | None:
    """What to add to the scores. A boolean mask hides keys where it is True."""
    if mask is None or mask.dtype.is_floating_point:
        return mask
    if mask.dtype is not dtypes.bool:
        raise AssertionError(f"{name} must be boolean or floating-point, got {mask.dtype}")
    return zeros(mask.shape, dtype=dtype, device=mask.device).masked_fill(mask, -math.inf)


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int) -> None:
    shapes = f"{_NAME} of {query._spec.shape}, {key._spec.shape} and {value._spec.shape}"
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        raise AssertionError(f"{shapes}: expected all to be 2D, or all 3D")
    if query.shape[-1] != width or width % heads:
        raise AssertionError(f"{shapes}: expected queries of {width} features, divisible into {heads} heads")
    if key.shape[:-1] != value.shape[:-1]:
        raise AssertionError(f"{shapes}: the keys' length and batch differ from the values'")
    if key.shape[1:-1] != query.shape[1:-1]:
        raise ShapeError(f"{shapes}: the batch sizes differ")


def _joined_masks(
    attn_mask: Tensor | None, padding: Tensor | None, query: Tensor, heads: int, keys: int, extra_keys: int
) -> Tensor | None:
    """One mask that broadcasts to (batch, heads, queries, keys + extra_keys)."""
    queries, batch = query.shape[0], query.shape[1:-1]
    mask, padding = (
        additive_mask(attn_mask, "attn_mask", query.dtype),
        additive_mask(padding, "key_padding_mask", query.dtype),
    )
    if mask is not None:
        shapes = (queries, keys), (math.prod(batch) * heads, queries, keys)
        if mask.shape not in shapes:
            error = ShapeError if mask.ndim in (2, 3) else AssertionError
            raise error(f"{_NAME}: expected an attn_mask of {shapes[0]} or {shapes[1]}, got {mask._spec.shape}")
        mask = mask.unflatten(0, (math.prod(batch), heads)) if mask.ndim == 3 else mask
    if padding is not None:
        if padding.shape != (*batch, keys):
            raise AssertionError(f"{_NAME}: expected a key_padding_mask of {(*batch, keys)}, got {padding._spec.shape}")
        padding = padding.reshape(math.prod(batch), 1, 1, keys)
        mask = padding if mask is None else mask + padding
    return pad(mask, (0, extra_keys)) if extra_keys and mask is not None else mask


def _projected(query: Tensor, key: Tensor, value: Tensor, weight: Any, bias: Tensor | None) -> list[Tensor]:
    """`weight` is three matrices, or one that holds them all. Inputs that are one tensor share a product."""
    if isinstance(weight, Tensor) and key is value:
        if query is key:
            return list(linear(query, weight, bias).chunk(3, -1))
        sizes = [len(weight) // 3, len(weight) // 3 * 2]
        weights, biases = weight.split(sizes), (None, None) if bias is None else bias.split(sizes)
        return [linear(query, weights[0], biases[0]), *linear(key, weights[1], biases[1]).chunk(2, -1)]
    each = weight.chunk(3) if isinstance(weight, Tensor) else weight
    return list(map(linear, (query, key, value), each, [None] * 3 if bias is None else bias.chunk(3)))


def _by_head(x: Tensor, heads: int) -> Tensor:
    """From (positions, [batch,] features) to (batch, heads, positions, depth)."""
    return (x if x.ndim == 3 else x.unsqueeze(1)).unflatten(2, (heads, x.shape[-1] // heads)).permute(1, 2, 0, 3)


def _completed(x: Tensor, static: Tensor | None, extra: Tensor | None, add_zero: bool) -> Tensor:
    """Keys or values by head: replaced by static ones, then followed by the learned one and by zeros."""
    batch, heads, _, depth = x.shape
    if static is not None:
        if extra is not None or static.shape[::2] != (batch * heads, depth):
            raise AssertionError(
                f"{_NAME}: static keys and values take no bias, and are ({batch * heads}, keys, {depth}); "
                f"got {static._spec.shape}"
            )
        x = static.unflatten(0, (batch, heads))
    if extra is not None:
        x = cat([x, extra.reshape(heads, 1, depth).expand(batch, heads, 1, depth).to(x.dtype)], 2)
    return pad(x, (0, 0, 0, 1)) if add_zero else x


@shortcut
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, from inputs of (positions, [batch,] features)."""
    _check_shapes(query, key, value, embed_dim_to_check, num_heads)
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    if any(x is None for x in (separate if use_separate_proj_weight else [in_proj_weight])):
        raise AssertionError(f"{_NAME}: a weight is missing for use_separate_proj_weight={use_separate_proj_weight}")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{_NAME}: expected both bias_k and bias_v, or neither")
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: is_causal is a hint about attn_mask, so it needs one")
    is_causal = bool(is_causal) and key_padding_mask is None and not need_weights
    keys, extra_keys = (
        key.shape[0] if static_k is None else static_k.shape[1],
        (bias_k is not None) + bool(add_zero_attn),
    )
    mask = _joined_masks(None if is_causal else attn_mask, key_padding_mask, query, num_heads, keys, extra_keys)

    projected = _projected(query, key, value, separate if use_separate_proj_weight else in_proj_weight, in_proj_bias)
    q, k, v = (_by_head(x, num_heads) for x in projected)
    k, v = _completed(k, static_k, bias_k, add_zero_attn), _completed(v, static_v, bias_v, add_zero_attn)
    weights, dropout_p = None, dropout_p if training else 0.0
    if need_weights:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        weights = dropout((scores if mask is None else scores + mask.to(scores.dtype)).softmax(-1), dropout_p)
        mixed = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights if query.ndim == 3 else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    return linear(mixed.permute(2, 0, 1, 3).reshape(query.shape), out_proj_weight, out_proj_bias), weights
