"""`torch.utils._pytree`: the leaves of nested containers, whatever they are, with containers that packages register."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from lamina.transforms.pytree import Nest, put_together, take_apart

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    type: type
    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


SUPPORTED_NODES: dict[type, NodeDef] = {}
_NAMED = NodeDef(tuple, lambda x: (list(x), type(x)), lambda parts, kind: kind(*parts))


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn)


def _dict_flatten(mapping: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(mapping.values()), list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values))


register_pytree_node(namedtuple, *_NAMED[1:])  # type: ignore[arg-type]
register_pytree_node(tuple, lambda x: (list(x), None), lambda parts, _: tuple(parts))
register_pytree_node(list, lambda x: (list(x), None), lambda parts, _: list(parts))
register_pytree_node(deque, lambda x: (list(x), x.maxlen), deque)
register_pytree_node(dict, _dict_flatten, _dict_unflatten)
register_pytree_node(OrderedDict, _dict_flatten, lambda parts, keys: OrderedDict(zip(keys, parts)))
register_pytree_node(
    defaultdict,
    lambda x: (list(x.values()), (x.default_factory, list(x))),
    lambda parts, context: defaultdict(context[0], zip(context[1], parts)),
)


def _node_for(kind: type | None) -> NodeDef | None:
    if kind is None:
        return None
    return SUPPORTED_NODES.get(kind) or (_NAMED if issubclass(kind, tuple) and hasattr(kind, "_fields") else None)


class TreeSpec(Nest):
    """A tree without its leaves. A leaf's `type` is None."""

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ValueError(f"tree_unflatten: got {len(leaves)} leaves for a tree with {self.num_leaves}")
        return put_together(self, iter(leaves))

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """What `tree` has in the places of this one's leaves."""
        if (node := _node_for(self.type)) is None:
            return [tree]
        parts, context = node.flatten_fn(tree) if type(tree) is self.type else (None, None)
        if self.type is dict and context is not None and set(context) == set(self.context):
            parts, context = [tree[key] for key in self.context], self.context
        if parts is None or context != self.context or len(parts) != len(self.children_specs):
            raise ValueError(f"expected a tree like {self}, got {tree_structure(tree)}")
        return [leaf for child, part in zip(self.children_specs, parts) for leaf in child.flatten_up_to(part)]

    def join(self, parts: list[Any]) -> PyTree:
        return SUPPORTED_NODES.get(self.type, _NAMED).unflatten_fn(parts, self.context)


class LeafSpec(TreeSpec):
    """The `TreeSpec` of a leaf."""


def _get_node_type(tree: PyTree) -> Any:
    return namedtuple if _node_for(type(tree)) is _NAMED else type(tree)


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []

    def split(x: Any) -> Any:
        return None if (is_leaf and is_leaf(x)) or (node := _node_for(type(x))) is None else node.flatten_fn(x)

    def on_leaf(x: Any) -> TreeSpec:
        leaves.append(x)
        return LeafSpec()

    return leaves, take_apart(tree, split, on_leaf, TreeSpec)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(kinds: Any, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Map the leaves of some types, or those that satisfy a predicate."""
    is_predicate = callable(kinds) and not isinstance(kinds, type)
    return tree_map(
        lambda x: func(x) if (kinds(x) if is_predicate else isinstance(x, kinds)) else x, tree, is_leaf=is_leaf
    )


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))


_register_pytree_node = register_pytree_node

__all__ = [
    "SUPPORTED_NODES",
    "Context",
    "LeafSpec",
    "PyTree",
    "TreeSpec",
    "_dict_flatten",
    "_dict_unflatten",
    "_get_node_type",
    "_register_pytree_node",
    "register_pytree_node",
    "tree_all",
    "tree_any",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_structure",
    "tree_unflatten",
]
