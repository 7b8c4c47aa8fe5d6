"""What a study knows of the classes and functions that are written in C, whose insides it cannot follow.

Whatever is not listed here refuses, so an omission costs speed and nothing else.
"""

from __future__ import annotations

import abc
import bisect
import builtins
import collections
import functools
import itertools
import math
import operator
import os
import re
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from contextvars import ContextVar, Token
from functools import lru_cache, partial
from typing import Any, Generic

import numpy as np

from lamina.core import memory_formats
from lamina.core.device import device
from lamina.core.dispatch import Op
from lamina.core.dtypes import dtype
from lamina.core.spec import Size, Spec
from lamina.transforms.replay.refusal import MOVE_OUT

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented), types.CodeType}
_ATOMS |= {re.Pattern, dtype, device, Size, Spec, memory_formats.memory_format, memory_formats.layout}
_ATOMS |= {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
ATOMS = frozenset(_ATOMS)

CONTAINERS = (dict, list, tuple, set, frozenset, deque)
# These never change what they refer to.
WRAPPERS = (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType, partial, operator.itemgetter, slice)
WRAPPERS += (property, staticmethod, classmethod, types.MappingProxyType, types.UnionType, types.GenericAlias)  # type: ignore[assignment]
METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
LRU_CACHE = type(lru_cache(int))

# Guards can cover all the state of these.
_GUARDABLE = {object, type, OrderedDict, defaultdict, types.SimpleNamespace, types.ModuleType, types.FunctionType}
_GUARDABLE |= {*_ATOMS, *CONTAINERS, *WRAPPERS, *METHODS, *FIELDS, threading.local, ContextVar, Generic, types.CellType}
_GUARDABLE |= {type(vars(functools._CacheInfo)["hits"]), type(sys.version_info), type(sys.float_info), weakref.ref}
# A call may make and use these, though one that it finds could be in any state.
_TEMPORARY = {enumerate, zip, map, filter, reversed, super, types.GeneratorType, re.Match, Token}
_TEMPORARY |= {type(getattr(kind(), view)()) for kind in (dict, OrderedDict) for view in ("keys", "values", "items")}
_TEMPORARY |= {x for x in vars(itertools).values() if isinstance(x, type)}
_TEMPORARY |= {x for x in vars(builtins).values() if isinstance(x, type) and issubclass(x, BaseException)}
_USABLE = _GUARDABLE | _TEMPORARY
# Methods of the usable classes that read or call what they like.
_PRYING = frozenset(
    """__call__ __delete__ __dir__ __get__ __set__ __sizeof__ __subclasses__ __getattribute__ __setattr__ __delattr__
    dump mro tofile""".split()  # noqa: SIM905
)
# Those that read all of an object's attributes, as `copy` has them do.
COPYING = frozenset(["__getstate__", "__reduce__", "__reduce_ex__"])

_BUILTINS = """abs all any ascii bin callable chr divmod format hex isinstance issubclass iter len max min next oct ord
    pow repr round sorted sum"""
_FUNCTIONS = [getattr(builtins, name) for name in _BUILTINS.split()]
_FUNCTIONS += [x for module in (math, operator) for x in vars(module).values() if type(x) is types.BuiltinFunctionType]
_FUNCTIONS += [
    functools.reduce,
    sys.intern,
    bisect.bisect_left,
    bisect.bisect_right,
    np.prod,
    np.isscalar,
]
_FUNCTIONS += [vars(collections)["_count_elements"]]
_HARMLESS = frozenset(map(id, _FUNCTIONS)) - {id(operator.call)}
# These change nothing, take no arguments, and seldom give another answer. Each replay asks them again.
QUERIES = frozenset(map(id, [abc.get_cache_token, os.getpid, sys.getrecursionlimit, threading.get_ident]))


def is_atom(x: Any) -> bool:
    """Whether it can never change, and refers to nothing that can."""
    kind = type(x)
    return (type(kind) is type and kind in ATOMS) or issubclass(kind, Op)


def is_constant(x: Any) -> bool:
    return is_atom(x) or (type(x) is tuple and all(map(is_constant, x)))


def _is_native(cls: type) -> bool:
    members = list(vars(cls).values())
    return any(type(x) in METHODS and x.__objclass__ is cls for x in members) or any(
        type(x) is types.BuiltinFunctionType and x.__self__ is cls for x in members
    )


def native_bases(cls: type) -> list[type]:
    """The classes in its resolution order that are written in C."""
    return [base for base in cls.__mro__ if _is_native(base)]


def is_guardable(natives: list[type]) -> bool:
    return _GUARDABLE.issuperset(natives)


def is_usable(natives: list[type]) -> bool:
    return _USABLE.issuperset(natives) or natives[0] in ATOMS


def is_in_c(function: Any) -> bool:
    """Whether calling it runs C code of its own."""
    kind = type(function)
    return kind in (*METHODS, types.BuiltinFunctionType, types.MethodWrapperType, np.ufunc, type(np.prod))


def is_harmless(function: Any) -> bool:
    """For one that `is_in_c`: whether it reads and changes only its arguments, and not their attributes."""
    if id(function) in _HARMLESS or type(function) is np.ufunc:
        return True
    if (owner := getattr(function, "__objclass__", None)) is None:
        bound = getattr(function, "__self__", None)
        if bound is None or issubclass(type(bound), types.ModuleType):
            return False
        owner = bound if issubclass(type(bound), type) else type(bound)
    return function.__name__ not in _PRYING and is_usable(native_bases(owner))


def title(function: Any) -> str:
    """A function's or a class's name, as a user would write it."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", type(function).__name__)
    return name if module in (None, "builtins", "__main__") else f"{module}.{name}"


def advice_on(function: Any) -> str:
    """For a function or a class that no replay can stand for."""
    if function is print or title(function).endswith("warn"):
        return "return what you want to show"
    return "draw with lamina.rand and its kin" if "random" in title(function).lower() else MOVE_OUT
