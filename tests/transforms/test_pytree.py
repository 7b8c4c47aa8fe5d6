from dataclasses import dataclass

import pytest
from support import draw

import lamina
from lamina.compat.paths.utils import pytree


class Bag:
    def __init__(self, x):
        self.x = x


@dataclass
class Box:
    x: object


def test_pytorchs_containers_and_laminas_stay_apart(monkeypatch):
    monkeypatch.setattr(pytree, "SUPPORTED_NODES", dict(pytree.SUPPORTED_NODES))
    pytree.register_pytree_node(Bag, lambda bag: ([bag.x], None), lambda parts, _: Bag(*parts))
    bag, box = pytree.tree_map(lambda x: -1 if x == 1 else x, (Bag(1), Box(1)))
    assert (bag.x, box.x) == (-1, 1)
    gradient = lamina.func.grad(lambda held: held.x.sum())
    assert gradient(Box(draw(2))).x.tolist() == [1, 1]
    with pytest.raises(ValueError, match="to be a tensor, got Bag"):
        gradient(Bag(draw(2)))
