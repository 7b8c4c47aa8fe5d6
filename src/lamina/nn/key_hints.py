"""Guesses at why the keys of a state dict do not match those of a module."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

Shapes: TypeAlias = Mapping[str, tuple[int, ...] | None]

_MOST_HINTS = 5
_MOST_COMPARED = 200  # near names take time in the product of the two counts


def hints_for(missing: Shapes, unexpected: Shapes) -> list[str]:
    """Sentences on the prefixes that would pair up the keys, and then on near names among the rest."""
    missing, unexpected = dict(missing), dict(unexpected)
    hints: list[str] = []
    while len(hints) < _MOST_HINTS and (change := _best_change(missing, unexpected)):
        old, new = change
        pairs = {key: new + key[len(old) :] for key in unexpected if key.startswith(old)}
        pairs = {key: renamed for key, renamed in pairs.items() if renamed in missing}
        hints.append(_prefix_hint(old, new, len(pairs)))
        for key, renamed in pairs.items():
            del unexpected[key], missing[renamed]
    return hints + _near_names(missing, unexpected)


def _cuts(key: str) -> Iterator[tuple[str, str]]:
    """Each way to part a key after a dot, or at its start."""
    for start in (0, *[position + 1 for position, character in enumerate(key) if character == "."]):
        yield key[:start], key[start:]


def _best_change(missing: Shapes, unexpected: Shapes) -> tuple[str, str] | None:
    """The prefix to replace, and its replacement, that turns the most unexpected keys into missing ones."""
    wanted: defaultdict[str, list[str]] = defaultdict(list)
    for key in missing:
        for prefix, rest in _cuts(key):
            wanted[rest].append(prefix)
    votes: Counter[tuple[str, str]] = Counter()
    for key, shape in unexpected.items():
        # Only the longest ending counts: nearly all keys end in "weight" or "bias".
        for old, rest in [cut for cut in _cuts(key) if cut[1] in wanted][:1]:
            candidates = wanted[rest][:_MOST_COMPARED]
            votes.update((old, new) for new in candidates if not (old and new) or missing[new + rest] == shape)
    # Among equals, the first: both sides tend to list their layers in the same order.
    return max(votes, key=votes.__getitem__, default=None)


def _prefix_hint(old: str, new: str, count: int) -> str:
    if not new:
        difference = f'the state dict\'s keys start with "{old}"'
    elif not old:
        difference = f'the module\'s keys start with "{new}"'
    else:
        difference = f'the state dict has "{old}" where the module has "{new}"'
    return f'Hint: {difference}; rename={{"{old}": "{new}"}} would match {count} key(s)'


def _near_names(missing: Shapes, unexpected: Shapes) -> list[str]:
    from difflib import get_close_matches

    hints: list[str] = []
    candidates = list(missing)[:_MOST_COMPARED]
    for key in list(unexpected)[: 4 * _MOST_HINTS]:
        same_shape = [name for name in candidates if missing[name] == unexpected[key]]
        for near in get_close_matches(key, same_shape, 1, 0.7) or get_close_matches(key, candidates, 1, 0.9):
            candidates.remove(near)
            hints.append(f'Hint: "{key}" may be meant for "{near}"')
    return hints[:_MOST_HINTS]
