"""Numba as this project uses it: one disk cache, kernels called by address, a fast sine."""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from hpcmbh.compiled_cache import CACHE as CACHE
from hpcmbh.compiled_cache import use_cache
from hpcmbh.compiled_fingerprint import fingerprint as fingerprint

Pointer = Any
"""A C pointer to float64. It is indexed like an array, but has no length and no reference count."""
Struct = Any
"""A NumPy record, which compiled code passes by reference."""

POINTER = types.CPointer(types.float64)
# Every fast-math licence but "no NaN" and "no infinity": an impossible point scores -inf.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz", "afn"},
    "error_model": "numpy",
}
_njit: Any = numba.njit  # Numba's type stubs lack the options that are used here
_c_functions: dict[tuple[str, Any], Any] = {}
"""By fingerprint and signature. None is ever dropped, since its address may still be in use."""


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on the first call, and cache to disk."""
    # Without the GIL, a worker's heartbeat goes on during a long call.
    options = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher = _njit(**options)(function)
    use_cache(dispatcher, function, options)
    return cast(Function, dispatcher)


def internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled code calls. It is cached with its callers."""
    decorate = _njit(**_OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True})
    return cast(Function, decorate(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into its callers, so that their loops can still be vectorised."""
    decorate = _njit(**_OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True})
    return cast(Function, decorate(function))


def start_numba() -> None:
    """Load Numba's own implementations now. It would take a third of a second at the first call."""
    cpu_target.target_context.refresh()


def _c_function(function: Any, signature: Any, version: str) -> Any:
    # Loaded code is found by its name, which two versions of a kernel must therefore not share.
    named = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    named.__qualname__ = f"{function.__name__}_{version}"
    compiled = CFunc(named, (signature.args, signature.return_type), {}, _OPTIONS)
    use_cache(compiled, named, _OPTIONS)
    compiled.compile()
    return compiled


def address(function: Callable[..., Any], signature: Any) -> int:
    """Compile a plain function, as it now stands, for C callers. Return its address here."""
    version = fingerprint(function)
    if (version, signature) not in _c_functions:
        _c_functions[version, signature] = _c_function(function, signature, version)
    return int(_c_functions[version, signature].address)


def caller(signature: Any) -> Callable[..., Any]:
    """Make ``call(address, *arguments)``, with which compiled code calls such a function.

    One compiled loop then serves every model, and still caches to disk.
    """

    @intrinsic
    def call(_typing: Any, _address: Any, *_arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            result = context.get_value_type(signature.return_type)
            taken = [context.get_value_type(kind) for kind in signature.args]
            target = builder.inttoptr(values[0], ir.FunctionType(result, taken).as_pointer())
            arguments = [builder.extract_value(values[1], i) for i in range(len(taken))]
            return builder.call(target, arguments)

        packed = types.StarArgTuple.from_types(signature.args)
        return signature.return_type(types.int64, packed), generate

    return cast(Callable[..., Any], call)


@intrinsic
def _pointer(_typing: Any, array: Any, _offset: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = values[0]
        if isinstance(array, types.Array):
            first = context.make_array(array)(context, builder, first).data
        return builder.gep(first, [values[1]])

    return types.CPointer(array.dtype)(array, types.int64), generate


pointer = cast(Callable[[Any, int], Pointer], _pointer)
"""In compiled code, ``pointer(array, offset)`` points into a contiguous array, or past a pointer.

The caller keeps the array alive: Numba frees a local array after its last mention.
"""


@intrinsic
def _address_of(_typing: Any, target: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(target), generate


address_of = cast(Callable[[Struct], int], _address_of)
"""In compiled code, return the address of a record, which `viewer` turns back into it."""


def _cast(kind: Any) -> Callable[[int], Any]:
    @intrinsic
    def reinterpret(_typing: Any, _address: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(types.int64), generate

    return cast(Callable[[int], Any], reinterpret)


def viewer(layout: np.dtype) -> Callable[[int], Struct]:
    """Make ``view(address)``, with which compiled code sees a NumPy record of this layout."""
    return _cast(numba.from_dtype(layout))


doubles, singles = _cast(POINTER), _cast(types.CPointer(types.float32))
"""In compiled code, turn the address of an array into a pointer."""


def location(array: np.ndarray) -> int:
    """Return the address of a contiguous array, which the caller must keep alive."""
    assert array.flags.c_contiguous
    return int(array.ctypes.data)


@intrinsic
def _sum_outer(_typing: Any, *_arguments: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        left, stride, right, count, out = (builder.extract_value(values[0], i) for i in range(5))
        lanes = ir.VectorType(ir.DoubleType(), 8)
        index = ir.IntType(64)
        sums = [cgutils.alloca_once_value(builder, lanes(None)) for _ in range(4)]

        def vector(base: Any, row: Any) -> Any:
            first = builder.gep(base, [builder.mul(row, index(8))])
            return builder.bitcast(first, lanes.as_pointer())

        with cgutils.for_range(builder, count) as loop:
            row = builder.load(vector(right, loop.index), align=8)
            factors = builder.gep(left, [builder.mul(loop.index, stride)])
            for i, total in enumerate(sums):
                factor = builder.load(builder.gep(factors, [index(i)]))
                factor = builder.insert_element(lanes(None), factor, index(0))
                everywhere = ir.VectorType(ir.IntType(32), 8)(None)
                factor = builder.shuffle_vector(factor, factor, everywhere)
                product = builder.fmul(factor, row, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for i, total in enumerate(sums):
            builder.store(builder.load(total), vector(out, index(i)), align=8)
        return count

    arguments = (POINTER, types.int64, POINTER, types.int64, POINTER)
    return types.int64(types.StarArgTuple.from_types(arguments)), generate


sum_outer = cast(Callable[[Pointer, int, Pointer, int, Pointer], int], _sum_outer)
"""In compiled code, ``sum_outer(left, stride, right, count, out)`` is a 4 x 8 matrix product:
``out[8 i + k]`` = the sum over ``j < count`` of ``left[stride j + i] * right[8 j + k]``.

It is written in vector instructions, since a BLAS call costs more than the whole product.
"""


@inline
def times(a: complex, b: complex) -> complex:
    """Multiply. Numba's own product has branches for infinities, which keep a loop scalar."""
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@inline
def scaled(factor: float, z: complex) -> complex:
    """Multiply without first making the factor complex, which would double the work."""
    return complex(factor * z.real, factor * z.imag)


@inline
def sincos(angle: float) -> tuple[float, float]:
    """Return the sine and cosine to 1e-11, without the branches that keep libm's scalar."""
    turns = angle * (0.5 / math.pi)
    half = math.pi * (turns - math.floor(turns + 0.5))
    s = half * half
    sine = 1 / 6227020800 + s * (-1 / 1307674368000 + s / 355687428096000)
    sine = 1 / 120 + s * (-1 / 5040 + s * (1 / 362880 + s * (-1 / 39916800 + s * sine)))
    sine = half * (1 + s * (-1 / 6 + s * sine))
    cosine = 1 / 479001600 + s * (-1 / 87178291200 + s / 20922789888000)
    cosine = 1 / 24 + s * (-1 / 720 + s * (1 / 40320 + s * (-1 / 3628800 + s * cosine)))
    cosine = 1 + s * (-1 / 2 + s * cosine)
    return 2 * sine * cosine, (cosine - sine) * (cosine + sine)
