"""What a kernel is made of: its code, and every helper and constant that Numba builds into it.

The live objects are read, and not their files. A file may have been edited since it was imported,
a constant may have been computed from another file, and a notebook's cell has no file.
"""

import dis
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import entrypoints
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import Signature, builtin_registry

_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy")
"""Their functions and classes are known by name, and are not looked into."""
_PLAIN = (type(None), type(...), int, float, complex, str, bytes, slice, range, np.dtype)
_own: dict[Callable[..., Any], str] = {}
"""The fingerprints of hpcmbh's own functions, which do not change while a process runs."""


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _names(code: CodeType, opcode: str = "") -> list[str]:
    """Return the names that some code and its inner functions use, or give to this one opcode."""
    own = code.co_names
    if opcode:
        own = tuple(step.argval for step in dis.get_instructions(code) if step.opname == opcode)
    inner = [_names(each, opcode) for each in code.co_consts if inspect.iscode(each)]
    return sorted(set(own).union(*inner))


@functools.lru_cache(maxsize=1)
def _overloads(_registered: int) -> list[tuple[Any, FunctionType]]:
    """Return what users gave to Numba's ``overload``, each after its function or method's name."""
    return [
        (getattr(template, "_attr", template.key), template._overload_func)
        for template in (*builtin_registry.functions, *builtin_registry.attributes)
        if hasattr(template, "_overload_func")
        and _package(template._overload_func) not in _LIBRARIES
    ]


def _inside(value: Any) -> list[Any]:
    """Return the function that one of Numba's decorators wraps, and what else it was told."""
    if isinstance(value, ModuleType | FunctionType):
        return []
    if isinstance(value, Dispatcher):
        jitted: Any = value  # Numba's type stubs lack these attributes
        declared = [] if jitted._can_compile else jitted.nopython_signatures
        return [jitted.py_func, sorted(jitted.targetoptions.items()), jitted.locals, declared]
    if (made := getattr(value, "class_type", None)) is not None:
        members = made.struct, made.jit_methods, made.jit_props, made.jit_static_methods
        return [made.jit_methods["__init__"].py_func, *members]
    if hasattr(value, "__wrapped__"):
        declared = getattr(value, "types", None) if getattr(value, "_frozen", False) else None
        return [value.__wrapped__, declared, getattr(value, "_sig", None)]
    return []


class Ingredients:
    """Hashes a value by following every name in its code.

    ``helpers`` then has the user's callables that it reached, with their hashes, callees first.
    """

    def __init__(self, value: Any) -> None:
        entrypoints.init_all()  # Numba's extensions would otherwise appear at the first compilation
        self._overloads = _overloads(
            len(builtin_registry.functions) + len(builtin_registry.attributes)
        )
        self._open: list[int] = []
        self._functions: dict[Callable[..., Any], str] = {}
        self.helpers: list[tuple[Any, str]] = []
        self.hash = self._describe(value, [])

    def _each(self, values: Iterable[Any], names: list[str]) -> list[str]:
        return [self._describe(value, names) for value in values]

    def _describe(self, value: Any, names: list[str]) -> str:
        """Hash a value. Of a module or a class, only the attributes in ``names`` can matter."""
        if isinstance(value, Enum):
            return _hash(value.name, self._describe(value.value, names))
        if isinstance(value, np.ndarray | np.generic):
            return _hash(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._open:
            return f"{len(self._open) - self._open.index(id(value))} levels up"
        self._open.append(id(value))
        found = self._compound(value, names)
        if replacements := [overload for key, overload in self._overloads if key is value]:
            found = _hash(found, self._each(replacements, names))
        self._open.pop()
        inner = (_inside(value) or [value])[0]
        if inspect.isfunction(inner) and _package(inner) not in (*_LIBRARIES, "hpcmbh"):
            self.helpers.append((value, found))
        return found

    def _compound(self, value: Any, names: list[str]) -> str:
        if isinstance(value, tuple | list):
            return _hash(getattr(value, "_fields", ()), self._each(value, names))
        if isinstance(value, set | frozenset):
            return _hash(sorted(self._each(value, names)))
        if isinstance(value, Mapping):
            return _hash(self._each(value.items(), names))
        if isinstance(value, CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            constants = self._each(value.co_consts, names)
            return _hash(value.co_code, value.co_names, arguments, constants)
        if isinstance(value, Signature):
            return self._describe((value.return_type, value.args), names)
        if isinstance(value, types.Dispatcher):
            return self._describe(value.dispatcher, names)
        if isinstance(value, types.Type):
            return _hash(type(value).__name__, self._describe(value.key, names))
        if inside := _inside(value):
            return self._describe(inside, [])
        if _package(value) in _LIBRARIES and hasattr(value, "__qualname__"):
            return _hash(_package(value), value.__qualname__)
        if isinstance(value, FunctionType):
            fixed = _package(value) == "hpcmbh" and not value.__closure__
            known = _own if fixed else self._functions
            if value not in known:
                known[value] = self._function(value)
            return known[value]
        return self._namespace(value, names)

    def _function(self, function: FunctionType) -> str:
        names, cells = _names(function.__code__), []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is still empty
                cells.append(cell.cell_contents)
        loaded = _names(function.__code__, "LOAD_GLOBAL")
        scope = {key: function.__globals__[key] for key in loaded if key in function.__globals__}
        methods = [each for key, each in self._overloads if isinstance(key, str) and key in names]
        defaults = function.__defaults__, function.__kwdefaults__
        return self._describe((function.__code__, defaults, cells, scope, methods), names)

    def _namespace(self, value: Any, names: list[str]) -> str:
        """Hash a module, a class or an instance by the attributes that the code can reach."""
        parts: list[Any] = []
        if not isinstance(value, ModuleType):
            parts = [getattr(value, "__name__", type(value).__name__)]
            parts += [getattr(value, name, None) for name in ("_fields", "__members__")]
        elif _package(value) in _LIBRARIES and _package(value) != "scipy":  # which has constants
            return _hash(value.__name__)  # its lazy attributes would import or warn
        named = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return self._describe((parts, named), names)


def fingerprint(function: Callable[..., Any]) -> str:
    """Return a hash that changes with a kernel's code, and with any helper or constant it uses.

    It is the same in every process of one Python version, wherever the kernel's files are.
    """
    return _own.get(function) or Ingredients(function).hash
