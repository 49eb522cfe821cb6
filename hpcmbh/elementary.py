"""Elementary functions for compiled loops, good to about 1e-15.

A call to libm keeps a loop scalar. These have no branches and no calls, so it stays vectorised.
Exponents pass through 32 bits, because AVX2 cannot convert between floats and longer integers.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from hpcmbh.compiled import Pointer, inline

_LN_2 = math.log(2.0)
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_ODD_RECIPROCALS = tuple(1 / (2 * n + 1) for n in range(10))
_INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(13))
_EDGES = tuple(math.tan((n + 0.5) * math.pi / 8) for n in range(4))
_SINES = tuple(math.sin((n + 1) * math.pi / 8) for n in range(4))
_COSINES = tuple(math.cos((n + 1) * math.pi / 8) for n in range(4))


@intrinsic
def _cast_bits(_typing: Any, value: Any) -> Any:
    """Read a float's bits as an integer, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value), generate


_reinterpret: Any = _cast_bits


@inline
def polynomial(coefficients: Pointer, first: int, degree: int, x: float) -> float:
    """Sum ``coefficients[first + n] x^n``. A constant degree lets the compiler unroll this."""
    total: float = coefficients[first + degree]
    for n in range(degree):
        total = total * x + coefficients[first + degree - 1 - n]
    return total


@inline
def log(x: float) -> float:
    """Return the natural logarithm of a positive, normal number."""
    bits = _reinterpret(x)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa: float = _reinterpret(bits - (exponent << 52))  # from sqrt(1/2) to sqrt(2)
    s = (mantissa - 1) / (mantissa + 1)
    return float(np.int32(exponent)) * _LN_2 + 2 * s * polynomial(_ODD_RECIPROCALS, 0, 9, s * s)


@inline
def exp(x: float) -> float:
    """Return the exponential of ``x``, which is first held within +-700."""
    x = min(max(x, -700.0), 700.0)
    exponent = np.floor(x / _LN_2 + 0.5)
    power: float = _reinterpret((np.int32(exponent) + 1023) << 52)
    return power * polynomial(_INVERSE_FACTORIALS, 0, 12, x - exponent * _LN_2)


@inline
def atan(x: float) -> float:
    """Return the arctangent, from the Taylor series about the nearest multiple of pi/8."""
    size = abs(x)
    centre, sine, cosine = 0.0, 0.0, 1.0
    for n in range(4):
        if size > _EDGES[n]:
            centre, sine, cosine = (n + 1) * math.pi / 8, _SINES[n], _COSINES[n]
    t = (size * cosine - sine) / (size * sine + cosine)
    return math.copysign(centre + t * polynomial(_ODD_RECIPROCALS, 0, 9, -t * t), x)
