"""What a user's function can read besides its operands, so that code made from it is made again when that changes.

A survey starts at the function. It follows its closure, its defaults and the globals that it names, into other
functions and into containers. Of an object that is called or passed on, it follows the attributes whose names appear in
any of the code that it has reached. So it may watch a value that is never read, which costs a trace when that changes.

In the functions of other installed packages it follows only numbers, or it would soon reach every object there is.
"""

from __future__ import annotations

import dis
import sys
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from operator import call, is_
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple

import numpy as np

from lamina.base.user_code import LIBRARIES, package_of
from lamina.core.memory.numpy_views import as_array
from lamina.core.recording.declarations import advances
from lamina.core.recording.tracing import listening
from lamina.core.tensor import Tensor

_PLAIN = (NoneType, bool, int, float, complex, bytes, range, np.generic)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque, MappingProxyType)
# What objects of these types stand for.
_PARTS = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_PROTOCOLS = ("call", "getattr", "getitem", "iter", "len", "bool", "float", "int", "index", "neg", "wrapped")
# Attributes that code uses without naming them, and names by which it can get at any attribute.
_IMPLIED = frozenset([f"__{name}__" for name in (*_OPERATORS, *["r" + x for x in _OPERATORS], *_PROTOCOLS)])
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_REFLECTION = frozenset(("vars", "__dict__", "asdict", "astuple"))
# A traced body cannot compute with a tensor from outside, but by these it can read one of any size.
_READERS = frozenset(("tolist", "numpy"))

# How many sets of static arguments a function remembers, and how many revisions for each.
_MAX_ARGUMENTS, _MAX_REVISIONS = 256, 64
_MISSING = object()


def _installed_package(function: FunctionType) -> str | None:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(function.__code__.co_filename).parts)
    return package_of(function) if is_installed else None


def is_built_in(x: Any) -> bool:
    """Whether a callable is the library's, and wraps nothing of a user's."""
    if isinstance(x, Watched):
        return x._surroundings is None
    if not isinstance(x, FunctionType):
        return type(x) not in _PARTS and package_of(type(x)) in LIBRARIES
    wrapped = [each for each in map(_contents, x.__closure__ or ()) if callable(each) and each is not x]
    return package_of(x) in LIBRARIES and all(map(is_built_in, wrapped))


class _Mentions(NamedTuple):
    globals: frozenset[str]
    modules: frozenset[str]
    # Every name and string, any of which may be an attribute's.
    names: frozenset[str]
    # Each use of a variable, with the attribute that it takes, or None if it does anything else.
    uses: frozenset[tuple[str, str | None]]


def _uses(load: dis.Instruction, following: dis.Instruction) -> list[tuple[str, str | None]]:
    if not any(kind in load.opname for kind in ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")):
        return []
    *others, last = load.argval if isinstance(load.argval, tuple) else [load.argval]  # Python 3.13 may load two
    attribute = following.argval if following.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
    return [*[(name, None) for name in others], (last, attribute)]


@lru_cache(1024)
def _mentions(code: CodeType) -> _Mentions:
    """What a function's code names, and that of the functions inside it."""
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    constants = [x for each in code.co_consts for x in (each if isinstance(each, tuple | frozenset) else [each])]
    # As in `getattr(model, f"gain{n}")`, which may get at any attribute.
    builds_names = "getattr" in code.co_names and any(x.opname == "BUILD_STRING" for x in instructions)
    own = (
        [x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")],
        [x.argval for x in instructions if x.opname == "IMPORT_NAME"],
        [*code.co_names, *[x for x in constants if isinstance(x, str)], *["vars"] * builds_names],
        [use for pair in pairwise(instructions) for use in _uses(*pair)],
    )
    inner = [_mentions(x) for x in constants if isinstance(x, CodeType)]
    return _Mentions(*[frozenset[Any]().union(*parts) for parts in zip(own, *inner)])


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict | MappingProxyType) else [*container]


def _still_holds(container: Any, items: list[Any]) -> bool:
    return len(now := _items(container)) == len(items) and all(map(is_, now, items))


def _tensor_state(x: Tensor, reads_values: bool) -> tuple[Any, ...]:
    if not reads_values:
        return x.dtype, x.device, x._spec.shape
    storage, unseen = x._storage, None
    if storage.is_exposed and not x.device.is_accelerator:  # as an optimizer's count is
        with listening(None):
            unseen = as_array(x).tobytes()
    return x.dtype, x.device, x._spec.shape, weakref.ref(storage), storage.writes, x._offset, unseen


class _Survey:
    """`key` describes what was reached, and `is_current` says quickly whether all of that is still in place."""

    def __init__(self, roots: tuple[Any, ...], static: tuple[Any, ...] = (), reads_tensors: bool = False) -> None:
        """`static` holds arguments of the functions among the roots."""
        self._names, count = set(_IMPLIED | _READERS if reads_tensors else _IMPLIED), 0
        self._packages: set[str | None] = {None}
        while count != (count := len(self._names)):  # a function may name an attribute of an object that came before
            self.key: list[Any] = []
            # Whatever the key has the id of.
            self.held: list[Any] = []
            self._getters: list[Callable[[], Any]] = []
            self._values: list[Any] = []
            self._visited: dict[int, tuple[int, Any]] = {}
            self._pending = list(roots)
            self._enter_packages(roots)
            self._arguments(roots, static)
            while self._pending:
                self._visit(self._pending.pop())

    def is_current(self) -> bool:
        return all(map(is_, map(call, self._getters), self._values))

    def _enter_packages(self, functions: tuple[Any, ...]) -> None:
        self._packages.update([_installed_package(x) for x in functions if type(x) is FunctionType])

    def _require(self, getter: Callable[[], Any], value: Any = True) -> None:
        self._getters.append(getter)
        self._values.append(value)

    def _follow(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Visit the object that a call gives, and watch that it goes on giving that."""
        self._pending.append(value := function(*arguments))
        self._require(partial(function, *arguments), value)

    def _variable(self, mentions: _Mentions, name: str, value: Any) -> None:
        """Visit a variable's object. If the code only takes data from it, as in `config.gain`, visit just that."""
        taken: set[Any] = {attribute for variable, attribute in mentions.uses if variable == name}
        if taken and type(value).__dictoffset__ and not issubclass(type(value), type) and taken <= vars(value).keys():
            is_watched = not issubclass(type(value), ModuleType) or package_of(value) not in LIBRARIES
            for attribute in sorted(taken) if is_watched else ():
                self._follow(getattr, value, attribute, _MISSING)
        else:
            self._pending.append(value)

    def _follow_variable(self, mentions: _Mentions, name: str, getter: Callable[[], Any]) -> None:
        self._require(getter, value := getter())
        self._variable(mentions, name, value)

    def _arguments(self, functions: tuple[Any, ...], static: tuple[Any, ...]) -> None:
        code = functions[0].__code__ if len(functions) == 1 and type(functions[0]) is FunctionType else None
        if code is not None and code.co_argcount + code.co_kwonlyargcount == len(static):
            for name, value in zip(code.co_varnames, static):
                self._variable(_mentions(code), name, value)
        else:
            self._pending += static

    def _note(self, measure: Callable[[], Any]) -> None:
        """Watch a value that is made anew each time it is asked for."""
        self.key.append(value := measure())
        self._require(lambda: measure() == value)

    def _identify(self, x: Any) -> None:
        self.held.append(weakref.ref(x) if type(x).__weakrefoffset__ else x)
        self.key.append(id(self.held[-1]))

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if issubclass(kind, str):
            self._names.add(x)
        if kind is str or kind in _PLAIN or issubclass(kind, np.generic):
            self.key.append((kind, repr(x)))
        elif id(x) in self._visited:
            self.key.append(self._visited[id(x)][0])
        else:
            self._visited[id(x)] = len(self._visited), x
            self._explore(x, kind)

    def _explore(self, x: Any, kind: type) -> None:
        if issubclass(kind, Tensor):
            self._note(partial(_tensor_state, x, x._spec.numel == 1 or not self._names.isdisjoint(_READERS)))
        elif issubclass(kind, np.ndarray | array | bytearray):
            self._note(lambda: (np.shape(x), np.asarray(x).dtype, np.asarray(x).tobytes()))
        elif issubclass(kind, _CONTAINERS):
            self._pending += (items := _items(x))
            self.key.append((kind, len(items)))
            if not issubclass(kind, tuple | frozenset):
                self._require(partial(_still_holds, x, items))
            if kind not in _CONTAINERS:
                self._instance(x, kind)
        elif kind in _PARTS:
            self.key.append((kind, getattr(x, "__name__", None)))
            self._pending += [getattr(x, name) for name in _PARTS[kind]]
        else:
            self._identify(x)
            self._object(x, kind)

    def _object(self, x: Any, kind: type) -> None:
        if issubclass(kind, Watched):
            if x._surroundings is not None:
                self._enter_packages(x._surroundings.functions)
                self._follow(getattr, x._surroundings, "functions")
        elif kind is FunctionType:
            self._function(x)
        elif issubclass(kind, ModuleType):
            if package_of(x) not in LIBRARIES:
                self._attributes(x, vars(x))
        elif issubclass(kind, type):
            self._names.update(_CONSTRUCTORS if package_of(x) not in LIBRARIES else ())
            self._class(x)
        else:
            self._instance(x, kind)

    def _function(self, function: FunctionType) -> None:
        mentions, cells = _mentions(function.__code__), function.__closure__ or ()
        if package_of(function) in LIBRARIES or _installed_package(function) not in self._packages:
            self._pending += filter(callable, map(_contents, cells))  # it may wrap a user's function
            for name in sorted(mentions.globals) if package_of(function) not in LIBRARIES else ():
                if type(function.__globals__.get(name)) in (bool, int, float):
                    self._follow(function.__globals__.get, name, _MISSING)
            return
        self._names |= mentions.names
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # a notebook's autoreload assigns these
            self._follow(getattr, function, name)
        for name, cell in zip(function.__code__.co_freevars, cells):
            self._follow_variable(mentions, name, partial(_contents, cell))
        for name in sorted(mentions.names if "globals" in mentions.globals else mentions.globals):
            self._follow_variable(mentions, name, partial(function.__globals__.get, name, _MISSING))
        self._pending += map(sys.modules.get, sorted(mentions.modules))
        self._attributes(function, vars(function))

    def _attributes(self, x: Any, namespace: Any) -> None:
        """Follow those of an object's own attributes that are named, and notice a new one."""
        takes_all = not self._names.isdisjoint(_REFLECTION) and not issubclass(type(x), ModuleType)
        for name in [name for name in namespace if takes_all or name in self._names]:
            self.key.append(name)
            self._follow(getattr, x, name, _MISSING)
        self._watch_size(namespace)

    def _watch_size(self, namespace: Any) -> None:
        count = len(namespace)
        self._require(lambda: len(namespace) == count)

    def _instance(self, x: Any, kind: type) -> None:
        if issubclass(kind, _PLAIN):
            self.key.append(repr(x))
        if kind is ContextVar:
            self._follow(x.get, _MISSING)
        if kind.__dictoffset__ or kind is threading.local:
            self._attributes(x, vars(x))
        for name in self._class(kind):
            self._follow(getattr, x, name, _MISSING)

    def _class(self, kind: type) -> list[str]:
        """Follow the named members of a class and of its bases, and give the names of the slots among them."""
        slots = []
        for base in kind.__mro__:
            members = vars(base)
            if package_of(base) not in LIBRARIES:
                self._watch_size(members)
            for name in [name for name in members if name in self._names]:
                member = members[name].fget if type(members[name]) is property else members[name]
                if type(member) is FunctionType:  # even a library's method reads its object's attributes
                    self._names |= _mentions(member.__code__).names - _REFLECTION
                if type(member) is MemberDescriptorType:
                    slots.append(name)
                elif package_of(base) not in LIBRARIES:
                    self.key.append(name)
                    self._follow(members.get, name)
                elif type(member) is FunctionType:
                    self._pending.append(member)
        return slots


class Snapshot:
    """What some functions and objects can read, with the values of tensors. Two are equal if none of that changed."""

    def __init__(self, *roots: Any) -> None:
        survey = _Survey(roots, reads_tensors=True)
        self._key, self._held = survey.key, survey.held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key


class Revision:
    """One state of a function's surroundings. Caches hold it in their keys."""

    def __init__(self, is_first: bool) -> None:
        self.is_first = is_first


class _Record:
    """The revisions of a function with one set of static arguments."""

    def __init__(self) -> None:
        self.latest: tuple[_Survey, Revision] | None = None
        self.revisions: dict[tuple[Any, ...], tuple[Revision, list[Any]]] = {}

    def update(self, survey: _Survey, revision: Revision | None) -> Revision:
        known = self.revisions.get(key := tuple(survey.key))
        revision = revision or (known[0] if known else Revision(is_first=self.latest is None))
        if len(self.revisions) >= _MAX_REVISIONS:
            self.revisions = {}
        self.revisions[key], self.latest = (revision, survey.held), (survey, revision)
        return revision


class Surroundings:
    """Those of an op's body, and of the other `functions` that define it."""

    def __init__(self, *functions: Any) -> None:
        self.functions = functions
        self._records: dict[tuple[Any, ...], _Record] = {}

    def add(self, function: Callable[..., Any]) -> None:
        self.functions, self._records = (*self.functions, function), {}

    @advances
    def revision(self, static: tuple[Any, ...] = (), known_as: Revision | None = None) -> Revision:
        """The same object whenever the functions, given these static arguments, would read the same values."""
        if (record := self._records.get(static)) is None:
            if len(self._records) >= _MAX_ARGUMENTS:
                self._records = {}
            record = self._records[static] = _Record()
        if (latest := record.latest) is not None and latest[0].is_current():
            return latest[1]
        return record.update(_Survey(self.functions, static), known_as)

    @contextmanager
    def running(self, static: tuple[Any, ...] = ()) -> Iterator[Revision]:
        """What a function changes itself while it runs in this block, such as a count of its calls, is no revision."""
        yield (revision := self.revision(static))
        self.revision(static, known_as=revision)


class Watched:
    """An op that is made from functions. Lamina's own have no surroundings, since they read nothing that changes."""

    _surroundings: Surroundings | None = None
