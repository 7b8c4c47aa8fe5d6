"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_low_precision
from lamina.core.dispatch import state
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor, alias
from lamina.ops.array.conversion import converted
from lamina.ops.random.basic import uniform
from lamina.ops.random.generators import reserve
from lamina.transforms.staging.fused import fused

_NAME = "scaled_dot_product_attention"


@fused
def _weights(scores: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Tensor:
    scores = scores * scale
    if mask is not None:
        scores = p.where(mask, scores, -math.inf) if mask.dtype is dtypes.bool else scores + mask
    if is_causal:
        queries, keys = (
            p.positions(shape=shape, device=scores.device) for shape in ((scores.shape[-2], 1), scores._spec.shape[-1:])
        )
        scores = p.where(keys <= queries, scores, -math.inf)
    peak = scores.detach().amax(-1, True) if scores.shape[-1] else scores.detach()
    weights = p.exp(scores - p.where(peak == -math.inf, 0, peak))
    total = weights.sum(-1, True)
    return weights / p.where(total == 0, 1, total)


@fused
def _dropped(weights: Tensor, probability: float, seed: Tensor, offset: Tensor) -> Tensor:
    zero = p.fill(0, dtype=weights.dtype, shape=(), device=weights.device)
    return weights * p.where(uniform(weights, seed, offset) < probability, zero, p.div(1, 1 - probability))


def _plain(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float, *dropout: Any, is_causal: bool
) -> tuple[Tensor]:
    """What `p.attention` computes, with the scores in memory: for transforms, higher orders, and masks that learn."""
    batch, heads, queries, depth = query.shape
    key_heads, keys = key.shape[1:3]
    group = heads // (key_heads or 1)
    scores = (query.reshape(batch, key_heads, group * queries, depth) @ key.mT).reshape(batch, heads, queries, keys)
    weights = _weights(scores, None if mask is True else mask, scale, is_causal)
    weights = _dropped(weights, *dropout) if dropout else weights
    return (
        (weights.reshape(batch, key_heads, group * queries, keys) @ value).reshape(
            batch, heads, queries, value.shape[3]
        ),
    )


def _fast(needs: Any, *operands: Any, is_causal: bool) -> tuple[tuple[Tensor], Any]:
    result, log_denominator = p.attention(*operands, is_causal=is_causal)
    return (result,), (_backward, is_causal, alias(result), log_denominator, *operands)


def _backward(
    cotangents: Any, wanted: Any, is_causal: bool, result: Tensor, log_denominator: Tensor, *operands: Any
) -> list[Tensor | None]:
    gradients = p.attention_backward(cotangents[0], result, log_denominator, *operands, is_causal=is_causal)
    return [*gradients, *[None] * (len(operands) - 3)]


def _in_four_dimensions(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, enable_gqa: bool
) -> tuple[list[Any], Any]:
    """The operands as (batch, heads, positions, depth), and the result's leading sizes."""
    shapes = [x._spec.shape for x in (query, key, value)]
    if min(map(len, shapes)) < 2 + enable_gqa:
        raise ShapeError(f"{_NAME} of {shapes[0]}, {shapes[1]} and {shapes[2]}: too few dimensions")
    if (
        len(shapes[0]) == 4
        and shapes[0][: 2 - enable_gqa] == shapes[1][: 2 - enable_gqa]
        and shapes[1][:-2] == shapes[2][:-2]
    ):
        return [query, key, value, mask], shapes[0][:2]
    own = 3 if enable_gqa else 2
    batch = layout.broadcast(f"{_NAME} with batches", *[shape[:-own] for shape in shapes])
    leading = (*batch, *shapes[0][-own:-2])

    def flattened(x: Tensor, batch: tuple[int, ...], own: int) -> Tensor:
        full = x.expand(*batch, *x.shape[-own:]) if x.ndim >= own else x.expand(*batch, *[1] * (own - x.ndim), *x.shape)
        return full.reshape(math.prod(full.shape[:-3]), *(1, *full.shape)[-3:])

    if mask is not True and mask.ndim > 3:
        mask = flattened(mask, leading[:-1], 3)
    return [*[flattened(x, batch, own) for x in (query, key, value)], mask], leading


@in_low_precision
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`, in memory that is linear in the lengths, backward too.

    A boolean mask hides keys where it is False, and a query that sees no key gives zeros. With `enable_gqa`, groups of
    consecutive heads share a key head. A mask that requires a gradient, and higher orders, need the full scores.
    """
    dtype = query._spec.dtype
    dtypes.require(_NAME, dtype, (dtypes.FLOATING,))
    if key._spec.dtype is not dtype or value._spec.dtype is not dtype:
        raise DTypeError(f"{_NAME}: expected one dtype, got {dtype}, {key.dtype} and {value.dtype}")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    # Where PyTorch saves copies for backward, a program may overwrite the originals.
    is_tracked = state.grad_enabled and any(x.requires_grad for x in (query, key, value))
    saves_copies = is_tracked and (query.ndim != 4 or dropout_p > 0 or query.shape[-1:] != value.shape[-1:])
    if saves_copies:
        query, key = query.clone(), key.clone()
    if is_tracked and attn_mask is not None and (saves_copies or attn_mask.dtype is dtypes.bool):
        attn_mask = attn_mask.clone()
    operands, leading = _in_four_dimensions(query, key, value, True if attn_mask is None else attn_mask, enable_gqa)
    if (wide := dtypes.widened(dtype)) is not dtype or attn_mask is not None:
        operands = [converted(x, wide) if x is not True and x.dtype.is_floating_point else x for x in operands]
    operands.append(1 / math.sqrt(query.shape[-1] or 1) if scale is None else as_float(scale))
    if dropout_p:
        operands += as_float(dropout_p), *reserve(None, math.prod(operands[0].shape[:3]) * key.shape[-2], key.device)

    plain = partial(_plain, is_causal=bool(is_causal))
    learns_mask = attn_mask is not None and attn_mask.requires_grad and state.grad_enabled
    if learns_mask or 0 in query._spec.shape + key._spec.shape + value._spec.shape:
        (result,) = plain(*operands)
    else:
        (result,) = with_direct_vjp(
            _NAME, plain, partial(_fast, is_causal=bool(is_causal)), operands, reads_results=True
        )
    result = p.convert(result, dtype=dtype) if saves_copies else converted(result, dtype)
    return (
        result
        if len(leading) == 2 and result._spec.shape[:2] == leading
        else result.reshape(*leading, *result.shape[2:])
    )
