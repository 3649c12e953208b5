"""A logarithm and an exponential that vectorise. A loop that calls the C library's is scalar."""

import numpy as np

from .compilation import compile_subroutine

_LN2 = 0.6931471805599453
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MIN_EXPONENT = -500.0


@compile_subroutine
def compute_log(x: float) -> float:
    """Return log(x) of a positive normal number to 13 decimals, from its binary exponent and a mantissa series."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13 + z / 15))))))
    return np.int32(exponent) * _LN2 + 2.0 * s * series


@compile_subroutine
def compute_exp(x: float) -> float:
    """Return exp(x) for x <= 700 to 12 digits. It saturates at exp(-500), so a sum of weights is never zero."""
    x = x if x > _MIN_EXPONENT else _MIN_EXPONENT
    exponent = np.rint(x * (1 / _LN2))
    r = x - exponent * _LN2
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * np.int64((np.int32(exponent) + 1023) << 52).view(np.float64)
