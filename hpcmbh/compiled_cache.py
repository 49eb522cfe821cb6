"""The disk cache of compiled code: one checksummed file for each kernel and signature.

A file is named for all that went into it, and appears whole or not at all. Reading therefore needs
no lock and no right to write, and writers cannot spoil each other's work. Numba's own cache shares
an index between signatures, misses edits to a callee, and must be writable.
"""

import fcntl
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import Linkage
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted
from platformdirs import user_cache_path

from hpcmbh.compiled_fingerprint import Ingredients
from hpcmbh.errors import InputError

_CONFIG: Any = numba.config  # Numba's type stubs lack its settings
CACHE = Path(_CONFIG.CACHE_DIR or user_cache_path("hpcmbh"))
_COMPILER = (
    (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__),
    (int(_CONFIG.OPT), _CONFIG.BOUNDSCHECK, _CONFIG.LOOP_VECTORIZE, _CONFIG.SLP_VECTORIZE),
    hashlib.sha256(Path(__file__).read_bytes()).digest(),
)
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_built_from: dict[int, tuple[Any, str]] = {}
"""By id, each helper of the user's that this process has built into a kernel, and its hash then."""


@contextmanager
def _self_contained() -> Iterator[None]:
    """Make each kernel call its own copies of its callees.

    Numba leaves those copies weak, so a process runs whichever it loaded first. Fast math rounds
    each differently, and the process that compiled would disagree with those that read its cache.
    """
    finalize = CPUCodeLibrary._finalize_final_module

    def finalize_privately(library: Any) -> None:
        for function in library._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        finalize(library)

    CPUCodeLibrary._finalize_final_module = finalize_privately  # type: ignore[method-assign]
    try:
        yield
    finally:
        CPUCodeLibrary._finalize_final_module = finalize  # type: ignore[method-assign]


def _renew_helpers(function: Callable[..., Any]) -> None:
    """Drop what Numba keeps of the user's helpers, in memory or on disk: it may predate an edit."""
    helpers = Ingredients(function).helpers
    renewable = [function, *(helper.py_func for helper, _ in helpers if is_jitted(helper))]
    for helper, now in helpers:
        _, before = _built_from.get(id(helper), (None, None))
        itself = getattr(helper, "py_func", None) is function
        if before == now or itself or any(helper is each for each in renewable):
            continue
        if before is not None and not is_jitted(helper):
            raise InputError(
                f"{getattr(helper, '__name__', helper)}, or something that it uses, has changed "
                "since Numba compiled it; define it again, or restart Python"
            )
        _built_from[id(helper)] = helper, now
        if is_jitted(helper):
            helper.recompile()


class _Cache(NullCache):
    """One function's files, behind the interface through which Numba uses a cache."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self.turn = ExitStack()

    def _path(self, signature: Any, codegen: Any) -> Path:
        name = self._function.__module__, self._function.__qualname__
        parts = self._function, name, signature, self._options, codegen.magic_tuple(), _COMPILER
        return CACHE / "kernels" / f"{self._function.__name__}-{Ingredients(parts).hash}"

    def _await_turn(self, path: Path) -> None:
        """Let one process compile while the others wait. With no flock, each compiles its own."""
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = self.turn.enter_context(path.with_suffix(".lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        path = self._path(sig, target_context.codegen())
        if (payload := _read(path)) is None:
            self._await_turn(path)
            if (payload := _read(path)) is not None:
                self.turn.close()
        if payload is not None:
            with suppress(ImportError):  # a helper has moved to another module
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        _renew_helpers(self._function)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        # Code that holds an address, such as a large array's, is good in this process only.
        if not (cres.library.has_dynamic_globals or cres.lifted):
            _write(self._path(sig, cres.codegen), serialize.dumps(cres._reduce()))


def _read(path: Path) -> bytes | None:
    """Return what a file holds, or None if it is missing or damaged."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    checksum, payload = contents[:_CHECKSUM_SIZE], contents[_CHECKSUM_SIZE:]
    return payload if checksum == hashlib.sha256(payload).digest() else None


def _write(path: Path, payload: bytes) -> None:
    """Keep compiled code, unless the cache is read-only or full: it is only a saving."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with suppress(OSError):
        try:
            temporary.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def use_cache(compiler: Any, function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Make one of Numba's dispatchers or C functions compile through this cache."""
    cache = compiler._cache = _Cache(function, options)
    compile_ = compiler.compile

    def compile_in_turn(*signature: Any) -> Any:
        with global_compiler_lock, cache.turn, _self_contained():
            return compile_(*signature)

    compiler.compile = compile_in_turn
