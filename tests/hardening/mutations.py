"""Seeded ways to spoil bytes, and nested containers. `chance` is a `random.Random`."""

import copy
import math

ODD_NUMBERS = [
    0,
    1,
    2,
    3,
    7,
    9,
    31,
    255,
    1 << 16,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    1 << 40,
    1 << 62,
    (1 << 63) - 1,
]
ODD_VALUES = [
    None,
    True,
    False,
    -1,
    -3,
    0.5,
    1e300,
    math.nan,
    math.inf,
    "",
    "x",
    "7",
    [],
    [1],
    [[]],
    ["x"],
    {},
    {"x": 1},
]


def spoiled_bytes(chance, whole, reach=None):
    """One to three changes within the first `reach` bytes."""
    data = bytearray(whole)
    for _ in range(chance.choice([1, 1, 2, 3])):
        at, other = (chance.randrange(min(reach or len(data), len(data)) or 1) for _ in range(2))
        length = chance.choice([1, 1, 2, 4, 8, 8, 30])
        match chance.randrange(6):
            case 0:
                data[at : at + 1] = chance.randbytes(1)
            case 1 | 2:
                data[at : at + length] = (chance.choice(ODD_NUMBERS) % 256**length).to_bytes(length, "little")
            case 3:
                data[at : at + length] = data[other : other + length]
            case 4:
                data[at:at] = data[other : other + length]
            case _:
                del data[at : chance.choice([at + length, at + length, None])]
    return bytes(data)


def _paths(tree, path=()):
    """Of a long list, such as a generator's state, only the ends."""
    yield path
    if isinstance(tree, dict | list | tuple):
        for key in tree if isinstance(tree, dict) else range(len(tree)) if len(tree) < 9 else (0, len(tree) - 1):
            yield from _paths(tree[key], (*path, key))


def _changed(tree, path, change):
    items = copy.copy(tree) if isinstance(tree, dict) else list(tree)
    if path[1:]:
        items[path[0]] = _changed(items[path[0]], path[1:], change)
    else:
        change(items, path[0])
    return tuple(items) if isinstance(tree, tuple) else items


def spoiled_tree(chance, tree, more_values=()):
    """A copy with one item removed or replaced, and the path to that."""

    def change(items, key):
        if chance.random() < 0.2:
            del items[key]
        else:
            items[key] = chance.choice([*ODD_VALUES, *ODD_NUMBERS, *more_values])

    path = chance.choice([*_paths(tree)][1:])
    return _changed(tree, path, change), path
