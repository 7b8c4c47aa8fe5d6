"""The objects from before a call that the call can get hold of, and guards on as much of them as it looks at.

An object is *known* once a guard covers the place where the call found it. Any other is taken to be new. A known object
stays *hidden* while it is only passed around, or read one attribute or key at a time. It *escapes* when it gets to
code that a study cannot follow: C, or an op. Guards then cover all that such code could see of it.

Guards are made before each read or write, so they hold the state in which the call began. If they still pass when it
ends, it has changed nothing.
"""

from __future__ import annotations

import gc
import re
import sys
import threading
import weakref
from bisect import bisect_right
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape.nodes import History, Hooks, Leaf, Node, ViewHistory
from lamina.autodiff.tape.recording import edge_of
from lamina.base.user_code import LAMINA
from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor, Tracer
from lamina.transforms.autocast import autocast
from lamina.transforms.replay import interpreter, kinds
from lamina.transforms.replay.guards import ABSENT, Guards
from lamina.transforms.replay.interpreter import slot_offset
from lamina.transforms.replay.refusal import MOVE_OUT, Refused
from lamina.transforms.replay.trust import Trust, trust_in

_TRANSFORMS = f"{LAMINA}.transforms.func"
_IMMUTABLE_CLASS = 1 << 8
_TENSOR_INSIDES = frozenset(["_base", "_counter", "_history", "_offset", "_storage", "_version"])
_FUNCTION_INSIDES = frozenset(["__builtins__", "__closure__", "__globals__"])
_ATTRIBUTE_FIELD = re.compile(r"{[^}:!]*\.")


class Reading(NamedTuple):
    """The guards from number `first` on are about a part of the object at `address`, and `code` reads it."""

    first: int
    address: int
    name: str
    code: Any
    offset: int

    @property
    def title(self) -> str:
        return f"`{self.name}`" if self.name else "one of Lamina's settings, such as the grad mode"


def reading_of(readings: list[Reading], guard: int) -> Reading:
    """The first guards are on Lamina's settings."""
    found = bisect_right(readings, guard, key=lambda reading: reading.first)
    return readings[found - 1] if found else Reading(0, 0, "", None, 0)


class Escaped(NamedTuple):
    """A tensor from before the call, as it was then."""

    tensor: Tensor
    storage: Storage
    offset: int
    version: int

    @classmethod
    def of(cls, x: Tensor) -> Escaped:
        return cls(x, x._storage, x._offset, x._counter.version)


class Reach:
    def __init__(self) -> None:
        self.guards = Guards()
        # By address.
        self.known: dict[int, Any] = {}
        self.hidden: dict[int, Any] = {}
        self.names: dict[int, str] = {}
        # The functions of the classes that were met, which C code may call unasked.
        self.methods: dict[int, FunctionType] = {}
        self.tensors: list[Escaped] = []
        self.readings: list[Reading] = []
        # The code and the offset of the present instruction.
        self.place: tuple[Any, int] = None, 0
        self._natives: dict[int, list[type]] = {}
        self._bases: dict[int, type] = {}
        self.dicts: dict[int, dict[str, Any]] = {}
        self._anchored: set[int] = set()
        self._opened: dict[int, list[Any]] = {}
        self._read: set[tuple[int, Any]] = set()

    def know(self, x: Any, name: str) -> Any:
        """For an object that a guard has just found."""
        if id(x) not in self.known and x is not ABSENT and not kinds.is_atom(x):
            self.known[id(x)] = self.hidden[id(x)] = x
            self.names[id(x)] = name
        return x

    def adopt(self, x: Any, name: str) -> Any:
        """`know`, for one that no guard leads to. If it takes no weak reference, the replay has to keep it."""
        if id(x) not in self.known and not kinds.is_atom(x) and not self.guards.alive(x):
            if x is not sys.modules and not _is_light(x):
                raise Refused(f"uses {name}, a `{kinds.title(type(x))}` that a replay would keep alive", MOVE_OUT)
            self.guards.kept.append(x)
        return self.know(x, name)

    def name_of(self, x: Any) -> str:
        return self.names.get(id(x)) or type(x).__name__

    def _note(self, holder: Any, name: str) -> None:
        self.readings.append(Reading(len(self.guards), id(holder), name, *self.place))

    def note_unnamed(self) -> None:
        """The guards from here on are about nothing that a line reads."""
        self.readings.append(Reading(len(self.guards), 0, "", None, 0))

    def _is_new(self, x: Any, part: Any, name: str) -> bool:
        """Whether this is the first look at a part of an object."""
        if (key := (id(x), part)) in self._read:
            return False
        self._read.add(key)
        self._note(x, name)
        return True

    # Classes

    def natives_of(self, cls: type) -> list[type]:
        """Guard a class, and give its bases that are written in C."""
        if (natives := self._natives.get(id(cls))) is not None:
            return natives
        natives = self._natives[id(cls)] = kinds.native_bases(cls)
        self._note(cls, cls.__name__)
        self.adopt(cls, cls.__name__)
        if not cls.__flags__ & _IMMUTABLE_CLASS:
            self.guards.alive(cls)
            if not interpreter.class_version(cls):
                raise Refused(f"uses the class `{cls.__name__}`, which has been changed too often")
            self.guards.word(cls, interpreter.VERSION_AT, interpreter.VERSION_MASK)
            self.natives_of(type(cls))
        for base in cls.__mro__:
            if id(base) not in self._bases and not any(base is x for x in natives):
                self._bases[id(base)] = base
                self._meet_members(base)
        return natives

    def _meet_members(self, cls: type) -> None:
        for name, member in list(vars(cls).items()):
            for x in _unwrapped(member):
                if type(x) is FunctionType:
                    self.methods[id(x)] = x
                elif name[:2] == "__" == name[-2:] and callable(x) and not _is_plain_access(name, x):
                    self.escape(self.know(x, f"{cls.__name__}.{name}"))

    def anchor(self, x: Any) -> list[type]:
        """Guard which object a known one is, and its class. Gives the class's bases that are written in C."""
        if id(x) not in self._anchored and id(x) in self.known:
            self._anchored.add(id(x))
            self._note(x, self.name_of(x))
            self.guards.alive(x)
            self.guards.word(x, interpreter.TYPE_AT)
            if not kinds.ATOMS.isdisjoint(self.natives_of(type(x))):  # as an `int` has, it has a value of its own
                self.guards.kept.append(x)
        return self.natives_of(type(x))

    # Single parts

    def item(self, mapping: dict[Any, Any], key: Any, name: str) -> None:
        """A constant key of a known dict."""
        if id(mapping) not in self._opened and (id(mapping), key) not in self._read:
            self.anchor(mapping)
            self._is_new(mapping, key, name)
            self.know(self.guards.item(mapping, key), name)

    def slot(self, x: Any, offset: int, name: str) -> None:
        if self._is_new(x, offset, name):
            self.know(self.guards.slot(x, offset), name)

    def function(self, function: FunctionType) -> None:
        """A known one that begins to run."""
        name = function.__name__
        if not self._is_new(function, "parts", name):
            return
        self.anchor(function)
        for offset in interpreter.FUNCTION_PARTS_AT:
            if type(part := self.know(self.guards.slot(function, offset), f"the defaults of {name}")) in (tuple, dict):
                self.open(part)
        self.know(function.__globals__, "globals()")
        # mypy knows this attribute in a first run, and not in one that reads its cache.
        self.know(function.__builtins__, "builtins")  # type: ignore[attr-defined, unused-ignore]
        for cell in function.__closure__ or ():
            self.know(cell, f"the closure of {name}")

    def dict_of(self, x: Any) -> dict[str, Any] | None:
        """The attributes of an object, if it is known and has any."""
        if (found := self.dicts.get(id(x))) is not None or id(x) not in self.known:
            return found
        natives, name = self.anchor(x), f"vars({self.name_of(x)})"
        if threading.local in natives:
            found = self.dicts[id(x)] = self.adopt(_own_dict(x), name)
            address = id(found)
            self.guards.test(x, lambda local: id(_own_dict(local)) == address)
        elif type in natives:
            found = self.dicts[id(x)] = self.know(gc.get_referents(vars(x))[0], name)
        elif type(x).__dictoffset__:
            self._note(x, name)
            found = self.dicts[id(x)] = self.know(self.guards.instance_dict(x), name)
        return found

    def attribute(self, x: Any, name: str, *, is_called: bool = False, after: type | None = None) -> None:
        """An attribute is about to be read or written. With `after`, that is through `super`."""
        if (kind := type(x)) is super:
            x, after = x.__self__, x.__thisclass__
        elif is_called and name == "get" and kind in (dict, OrderedDict, defaultdict):
            self.anchor(x)
            return  # the call says which key
        if issubclass(kind := type(x), type | ModuleType):
            self.adopt(x, x.__name__)
        if id(x) in self.hidden:
            self.escape(x)
        natives, path = self.natives_of(kind), f"{self.name_of(x)}.{name}"
        self._check_access(x, natives, name)
        if type in natives:
            self.natives_of(x)
            self._member(_looked_up(x, name, after), path, is_called=True)
        self._member(member := _looked_up(kind, name, after), path, is_called)
        if kind is MethodType and member is ABSENT:
            self.attribute(x.__func__, name)
        if id(x) not in self.known:
            return
        if name == "__dict__":
            attributes = self.dict_of(x)
            self.escape(attributes if type in natives else None)  # a class gives a view of them
        elif type(member) in kinds.FIELDS:
            self._field(x, member, path, is_slot=not any(member.__objclass__ is each for each in natives))
        elif threading.local in natives:  # by value, so that one replay serves every thread
            if self._is_new(x, name, path):
                self._guard_value(x, lambda local: _own_dict(local).get(name, ABSENT), path)
        elif type not in natives and (attributes := self.dict_of(x)) is not None:
            self.item(attributes, name, path)
            if ModuleType in natives and name not in attributes:
                self.item(attributes, "__getattr__", path)

    def _check_access(self, x: Any, natives: list[type], name: str) -> None:
        kind = type(x)
        is_new = id(x) not in self.known
        is_private = (
            issubclass(kind, Node | History | Storage)
            or (issubclass(kind, Tensor) and (name in _TENSOR_INSIDES or (name == "__dict__" and is_new)))
            or (kind is FunctionType and name in _FUNCTION_INSIDES and is_new)
            or (issubclass(kind, BaseException) and name == "__context__")  # that may be the caller's
        )
        if name in ("format", "format_map") and (x is str or (str in natives and _ATTRIBUTE_FIELD.search(x))):
            raise Refused("formats with fields that may read attributes", "use an f-string")
        if is_private or not kinds.is_usable(natives):
            raise Refused(f"uses `{name}` of a `{kinds.title(kind)}`", MOVE_OUT)

    def _member(self, member: Any, name: str, is_called: bool) -> None:
        """What a class has under a name. Its version guards that."""
        if type(member) in kinds.FIELDS or member is ABSENT:
            return
        self.know(member, name)
        # Binding would hide it. A function in C that is called at once is judged then.
        is_judged_later = is_called and (kinds.is_in_c(member) or type(member) is kinds.LRU_CACHE)
        if id(member) in self.hidden and not is_judged_later and _looked_up(type(member), "__get__") is not ABSENT:
            self.escape(member)

    def _field(self, x: Any, field: Any, name: str, *, is_slot: bool) -> None:
        if is_slot and type(field) is MemberDescriptorType:
            self.slot(x, slot_offset(field), name)
        elif field.__name__ not in ("__class__", "__weakref__") and self._is_new(x, field, name):
            try:
                self.know(self.guards.descriptor(x, field.__name__, field.__get__(x)), name)
            except AttributeError:
                self.guards.descriptor(x, field.__name__, ABSENT)

    # Whole objects

    def open(self, x: Any) -> list[Any]:
        """Guard which objects are in a known container, and give them. They stay hidden."""
        if (contents := self._opened.get(id(x))) is not None:
            return contents
        natives, name = self.anchor(x), self.name_of(x)
        self._note(x, name)
        if dict in natives:
            entries = self.guards.entries(x)
            contents = self._opened[id(x)] = [self.know(value, _subscript(name, key)) for key, value in entries]
            for key, _ in entries:
                self.escape(self.know(key, f"a key of {name}"))
            if OrderedDict in natives and len(entries) > 1:
                self._guard_order(x, OrderedDict)
        elif list in natives or tuple in natives:
            contents = [self.know(each, f"{name}[{n}]") for n, each in enumerate(self.guards.items(x))]
        else:
            kind = next(each for each in natives if each in kinds.CONTAINERS)
            contents = [self.adopt(each, f"an item of {name}") for each in self._guard_order(x, kind)]
        self._opened[id(x)] = contents
        return contents

    def all_attributes(self, x: Any) -> None:
        self.escape(x)
        self.escape(self.dict_of(x))
        for slot in slots_of(type(x), self.natives_of(type(x))) if id(x) in self.known else ():
            self.attribute(x, slot.__name__)
            self.escape(self.known.get(interpreter.word(id(x) + slot_offset(slot))))

    def _guard_value(self, x: Any, value_of: Callable[[Any], Any], name: str) -> Any:
        """For one that only Python can find."""
        address = id(value := value_of(x))
        self.guards.kept += [value] if kinds.is_atom(value) else []
        self.guards.test(x, lambda found: id(value_of(found)) == address)
        return value if value is ABSENT else self.adopt(value, name)

    def _guard_order(self, x: Any, kind: Any) -> list[Any]:
        addresses = [*map(id, contents := [*kind.__iter__(x)])]
        self.guards.kept += filter(kinds.is_atom, contents)
        self.guards.test(x, lambda found: [*map(id, kind.__iter__(found))] == addresses)
        return contents

    def glance(self, x: Any) -> None:
        """Something asks for an object's length or truth, or goes through it."""
        if type(x) in kinds.CONTAINERS and id(x) in self.hidden:
            self.open(x)
        else:
            self.escape(x)

    def escape(self, x: Any) -> None:
        pending = [x]
        while pending:
            if id(x := pending.pop()) in self.hidden:
                self._check_escape(x)
                del self.hidden[id(x)]
                pending += self._exposed(x)

    def _check_escape(self, x: Any) -> None:
        if type(x) is kinds.LRU_CACHE or (kinds.is_in_c(x) and not kinds.is_harmless(x)):
            raise Refused(f"uses `{kinds.title(x)}`", kinds.advice_on(x))
        if not (kinds.is_in_c(x) or kinds.is_guardable(self.anchor(x))):
            advice = "make it a tensor" if hasattr(type(x), "__array_interface__") else kinds.advice_on(type(x))
            raise Refused(f"uses `{self.name_of(x)}`, a `{kinds.title(type(x))}`, whose state is out of sight", advice)

    def _exposed(self, x: Any) -> list[Any]:
        """Guard what C code and ops can see of an object, and give the objects that they can reach from it."""
        natives, name, kind, reached = self.anchor(x), self.name_of(x), type(x), []
        if any(each in kinds.CONTAINERS for each in natives):
            reached += self.open(x)
        if issubclass(kind, kinds.WRAPPERS):
            self.guards.kept += [] if kind.__weakrefoffset__ else [x]
            reached += [self.know(each, name) for each in gc.get_referents(x)]
            reached += [x.__self__] if kind is MethodType else []  # first, since a refusal had better name that
        if type in natives:
            self.natives_of(x)
        elif issubclass(kind, Tensor):
            reached += self._tensor(x, name)
        elif defaultdict in natives:
            reached.append(self.know(self.guards.descriptor(x, "default_factory", x.default_factory), name))
        elif deque in natives:
            self.guards.descriptor(x, "maxlen", x.maxlen)
        elif SimpleNamespace in natives:
            reached.append(self.dict_of(x))
        elif issubclass(kind, GradMode | autocast):
            self.open(self.dict_of(x))
        elif weakref.ref in natives:
            reached.append(self.know(self.guards.slot(x, interpreter.TARGET_AT), f"{name}()"))
        elif kind is ContextVar:
            reached.append(self._guard_value(x, lambda variable: variable.get(ABSENT), name))
            reached += [self.adopt(each, name) for each in gc.get_referents(x)]  # its default
        elif kind is FunctionType and trust_in(x.__globals__) is Trust.ALWAYS:
            reached += self._closure(x, name)
        elif natives == [object] and _looked_up(kind, "__getitem__") is not ABSENT:
            self.attribute(x, "keys")  # which `dict(x)` and `**x` call
            reached.append(self.dicts.get(id(x), {}).get("keys"))
        return reached

    def _closure(self, wrapper: FunctionType, name: str) -> list[Any]:
        """What a decorator or a transform was given. Its code is not followed."""
        has_options, reached = wrapper.__globals__["__name__"].startswith(_TRANSFORMS), []
        for cell in wrapper.__closure__ or ():
            if address := interpreter.word(id(cell) + interpreter.TARGET_AT):
                value = interpreter.object_at(address)
                if has_options or (callable(value) and type(value) is not kinds.LRU_CACHE):
                    reached.append(self.know(self.guards.slot(cell, interpreter.TARGET_AT), name))
        return reached

    def _slot_of(self, x: Any, owner: type, slot: str) -> Any:
        return self.guards.slot(x, slot_offset(vars(owner)[slot]))

    def _tensor(self, x: Tensor, name: str) -> list[Any]:
        """All but its elements and its `.grad`."""
        check_tensor(x)
        self.tensors.append(Escaped.of(x))
        edge = edge_of(x)
        self._note(x, name)
        self.guards.alive(self._slot_of(x, Tensor, "_storage"))
        self._slot_of(x, Tensor, "_offset")
        self._slot_of(x, Tensor, "_spec")
        if (history := self._slot_of(x, Tensor, "_history")) is None:
            return []
        self.guards.word(history, interpreter.TYPE_AT)
        reached: list[Any] = []
        if self.know(self._slot_of(history, History, "edge"), name) is not None and edge is not None:
            self.open(edge)
            self.guards.alive(node := edge[0])
            if type(node) is Leaf and type(hooks := self._slot_of(node, Node, "hooks")) is Hooks:
                reached.append(self.dict_of(self.know(hooks, f"the hooks of {name}")))
        if type(history) is ViewHistory:
            parts = [self.know(self._slot_of(history, ViewHistory, slot), name) for slot in ViewHistory.__slots__]
            reached += [part for part in parts if isinstance(part, Tensor)]
        return reached


def slots_of(cls: type, natives: list[type]) -> list[MemberDescriptorType]:
    bases = [base for base in cls.__mro__ if base not in natives]
    return [
        x for base in bases for x in vars(base).values() if type(x) is MemberDescriptorType and x.__objclass__ is base
    ]


def check_tensor(x: Tensor) -> None:
    if isinstance(x, Tracer) or x._is_conj_or_neg:
        raise Refused("uses a conjugate view, or a tensor of a transform", "call resolve_conj() on it first")


def _is_light(x: Any, depth: int = 3) -> bool:
    """Whether it leads to no tensor."""
    if kinds.is_atom(x) or issubclass(type(x), type | ModuleType | FunctionType):
        return True
    return depth > 0 and not issubclass(type(x), Tensor) and all(_is_light(y, depth - 1) for y in gc.get_referents(x))


def _own_dict(local: threading.local) -> dict[str, Any]:
    return threading.local.__getattribute__(local, "__dict__")


def _subscript(name: str, key: Any) -> str:
    return f"{name}[{key!r}]" if type(key) in (str, int) else f"{name}[...]"


def _looked_up(cls: type, name: str, after: type | None = None) -> Any:
    order = cls.__mro__
    start = next((n + 1 for n, base in enumerate(order) if base is after), 0)
    for base in order[start:]:
        if name in (members := vars(base)):
            return members[name]
    return ABSENT


def _unwrapped(member: Any) -> Iterator[Any]:
    if type(member) in (staticmethod, classmethod):
        yield member.__func__
    elif issubclass(type(member), property):
        yield from (member.fget, member.fset, member.fdel)
    else:
        yield member


def _is_plain_access(name: str, method: Any) -> bool:
    """A class may repeat what `object` does, as in `__setattr__ = object.__setattr__`."""
    return method is vars(object).get(name)
