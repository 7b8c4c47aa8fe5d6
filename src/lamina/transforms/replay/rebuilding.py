"""Code that makes a call's result again: every new object in it anew, around the tensors of the present run.

A result that requires a gradient leads to the tape's nodes, and those are made like any other object. So `backward()`
finds the very tape that the Python would have left, hooks and saved tensors included.
"""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from lamina.autodiff.tape import nodes
from lamina.autodiff.tape.nodes import Node, ViewHistory
from lamina.autodiff.tape.op_nodes import DerivedOp
from lamina.base.user_code import LAMINA, package_of
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.tensor import Tensor
from lamina.transforms.replay import kinds
from lamina.transforms.replay.findings import Findings
from lamina.transforms.replay.interpreter import instance_dict
from lamina.transforms.replay.reach import check_tensor, slots_of
from lamina.transforms.replay.refusal import Refused
from lamina.transforms.replay.script import Script
from lamina.transforms.staging.captured_values import Revision, Watched

# What ops keep in their caches, and share among calls.
_SHARED = (DerivedOp, Plan, Revision, Watched, Enum)
# The classes in C whose instances can be made empty, and filled later.
_FILLABLE = (object, dict, OrderedDict, defaultdict, list, set, SimpleNamespace)
_MOST_OBJECTS = 200_000


class Rebuilder:
    """`expression` names an object, and `lines` then gives the code that makes all those named."""

    def __init__(self, script: Script, findings: Findings) -> None:
        self._script, self._first_age = script, findings.first_age
        self._counters = {id(x._counter): x for x, _ in reversed(findings.tensors())}
        self._names: dict[int, str] = {}
        # Every object that has a name, so that no other takes its address.
        self.seen: list[Any] = []
        self._lines: list[str] = []
        self._unfilled: deque[Any] = deque()
        self._in_progress: set[int] = set()
        self._nodes: list[Node] = []
        for x in findings.given:
            if isinstance(x, Tensor):
                self._name_history(x)

    def _name_history(self, x: Tensor) -> None:
        history, name = x._history, f"{self._script.found(x)}._history"
        parts = {"edge": history and history.edge, "edge[0]": history and history.edge and history.edge[0]}
        if type(history) is ViewHistory:
            parts |= {slot: getattr(history, slot) for slot in ViewHistory.__slots__}
        for path, part in parts.items():
            if part is not None:
                self._names.setdefault(id(part), f"{name}.{path}")

    def expression(self, x: Any) -> str:
        script, kind = self._script, type(x)
        if kinds.is_atom(x):
            return script.number(x)
        if issubclass(kind, type | ModuleType):
            script.reach.adopt(x, kind.__name__)
        if (name := self._names.get(id(x)) or script.found(x)) is not None:
            return name
        if issubclass(kind, Storage):
            return script.storage(x)
        if _is_shared(x):
            return script.constant(x)
        if id(x) in self._in_progress or len(self.seen) > _MOST_OBJECTS:
            raise Refused("returns a list or a dict that holds itself, or too many objects", "return tensors")
        self._in_progress.add(id(x))
        text = self._creation(x)
        self._in_progress.remove(id(x))
        self.seen.append(x)
        self._names[id(x)] = name = f"v{len(self.seen)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _listed(self, items: Iterable[Any]) -> str:
        return "".join([f"{self.expression(x)}, " for x in items])

    def _key(self, key: Any) -> str:
        if not (kinds.is_constant(key) or isinstance(key, Tensor) or self._script.found(key)):
            raise Refused(f"returns a dict or a set with a new `{kinds.title(type(key))}` as a key")
        return self.expression(key)

    def _mapping(self, entries: Iterable[tuple[Any, Any]]) -> str:
        return "{" + ", ".join([f"{self._key(key)}: {self.expression(value)}" for key, value in entries]) + "}"

    def _creation(self, x: Any) -> str:
        """An expression for the object; or for an empty one, filled later, so that deep ones need no recursion."""
        kind, constant = type(x), self._script.constant
        if kind is tuple or kind is list:
            return f"({self._listed(x)})" if kind is tuple else f"[{self._listed(x)}]"
        if kind is dict:
            return self._mapping(x.items())
        if kind is slice or kind is MethodType:
            parts = (x.start, x.stop, x.step) if kind is slice else (x.__func__, x.__self__)
            return f"{constant(kind)}({self._listed(parts)})"
        if kind is weakref.ref and x() is not None and x.__callback__ is None:
            return f"{constant(kind)}({self.expression(x())})"
        if kind is frozenset:
            return f"frozenset([{', '.join(map(self._key, x))}])"
        self._unfilled.append(x)
        if kind is CellType:
            return f"{constant(kind)}()"
        if kind is partial:
            return f"{constant(kind)}({self._listed([x.func, *x.args])}**{self._mapping(x.keywords.items())})"
        if kind is FunctionType:
            rest = self._listed([x.__name__, x.__defaults__, x.__closure__])
            return f"{constant(kind)}({constant(x.__code__)}, {constant(x.__globals__)}, {rest})"
        base = self._script.reach.natives_of(kind)[0]
        cls = constant(kind) if package_of(kind) == LAMINA else self.expression(kind)
        if base is tuple:
            return f"tuple.__new__({cls}, ({self._listed(tuple.__iter__(x))}))"
        if base not in _FILLABLE and base.__name__ != "Generic":
            raise Refused(
                f"returns a new `{kinds.title(kind)}`", "return tensors, in lists, dicts or objects of your own"
            )
        return f"{constant(base.__new__)}({cls})" if base in _FILLABLE[1:] else f"new({cls})"

    def _fill(self, x: Any) -> None:
        kind, name, constant = type(x), self._names[id(x)], self._script.constant
        if kind is CellType:
            fields = [("cell_contents", self.expression(x.cell_contents))] if "empty" not in repr(x)[-8:] else []
        elif kind is FunctionType:
            parts = "__doc__", "__kwdefaults__", "__module__", "__qualname__"
            fields = [(part, self.expression(getattr(x, part))) for part in parts]
        else:
            fields = self._slots(x)
        for field, text in fields:
            is_plain = kind.__setattr__ is object.__setattr__ or kind in (CellType, FunctionType)
            setter = f"{constant(object.__setattr__)}({name}, {field!r}, {text})"
            self._lines.append(f"{name}.{field} = {text}" if is_plain else setter)
        if kind.__dictoffset__:
            self._fill_attributes(instance_dict(x), f"{constant(object.__getattribute__)}({name}, '__dict__')")
        self._fill_contents(x, name)

    def _fill_attributes(self, attributes: dict[str, Any], name: str) -> None:
        if self._names.setdefault(id(attributes), name) != name:
            raise Refused("returns an object and its `__dict__` apart")
        if attributes:
            text = self._mapping(attributes.items())
            self._lines.append(f"{name}.update({text})")

    def _fill_contents(self, x: Any, name: str) -> None:
        constant = self._script.constant
        if issubclass(kind := type(x), dict):
            base = OrderedDict if issubclass(kind, OrderedDict) else dict
            for key, value in list(base.items(x)):
                text = f"{name}, {self._key(key)}, {self.expression(value)}"
                self._lines.append(f"{constant(base.__setitem__)}({text})")
            if issubclass(kind, defaultdict):
                text = self.expression(x.default_factory)
                self._lines.append(f"{name}.default_factory = {text}")
        elif issubclass(kind, list):
            text = self._listed(list.__iter__(x))
            self._lines.append(f"list.extend({name}, [{text}])")
        elif issubclass(kind, set):
            text = ", ".join(map(self._key, set.__iter__(x)))
            self._lines.append(f"set.update({name}, [{text}])")

    def _slots(self, x: Any) -> list[tuple[str, str]]:
        values = {}
        for slot in slots_of(type(x), self._script.reach.natives_of(type(x))):
            with suppress(AttributeError):
                values[slot.__name__] = slot.__get__(x)
        written_apart = self._tensor(x) if isinstance(x, Tensor) else self._node(x) if isinstance(x, Node) else {}
        if isinstance(x, nodes.History):
            values.pop("last_addition", None)  # it tells of a pass that is over
        texts = {field: self.expression(value) for field, value in values.items() if field not in written_apart}
        return [(field, text) for field, text in (texts | written_apart).items() if text]

    def _tensor(self, x: Tensor) -> dict[str, str]:
        check_tensor(x)
        script, storage = self._script, x._storage
        texts = {"_storage": script.storage(storage), "_offset": script.offset(storage, x._offset)}
        source = script.log.sources.get(id(storage))
        if (owner := self._counters.get(id(x._counter))) is not None:
            texts["_counter"] = f"{script.found(owner)}._counter"
        if (source is None or source.is_made) and storage.version:
            self._lines.append(f"{texts['_storage']}.version = {storage.version}")
        return texts

    def _node(self, node: Node) -> dict[str, str]:
        if node.age < self._first_age:
            raise Refused("returns a part of a graph that it did not build")
        if type(node.saved) is list and node.versions != _versions(node.saved):
            raise Refused("overwrites a tensor that backward needs")
        self._nodes.append(node)
        return {"age": "", "versions": ""}

    def lines(self) -> list[str]:
        """Existing tensors must have their new versions before these run."""
        while self._unfilled:
            self._fill(self._unfilled.popleft())
        for node in sorted(self._nodes, key=lambda node: node.age):
            saved = node.saved if type(node.saved) is list else ()
            versions = [f"{self.expression(x)}._counter.version" if isinstance(x, Tensor) else "0" for x in saved]
            name, ages = self._names[id(node)], self._script.constant(nodes.next_age)
            self._lines += f"{name}.age = {ages}()", f"{name}.versions = [{', '.join(versions)}]"
        return self._lines


def _versions(saved: list[Any]) -> list[int]:
    return [x._counter.version if isinstance(x, Tensor) else 0 for x in saved]


def _is_shared(x: Any) -> bool:
    """Whether an object that no guard found is Lamina's, or Python's, for good."""
    if (kind := type(x)) is FunctionType:
        is_published = package_of(x) == LAMINA and getattr(sys.modules.get(x.__module__), x.__name__, None) is x
        return is_published or (x.__closure__ is None and "<" not in x.__code__.co_qualname)
    if kind is weakref.ref:
        return x() is None
    if kinds.is_in_c(x):
        return isinstance(getattr(x, "__self__", None), type | ModuleType | None)
    return issubclass(kind, _SHARED)
