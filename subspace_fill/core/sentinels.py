"""Undeclared sentinels: numbers such as -999 or 0 that stand for a missing value.

A candidate lies apart from its column's other values. The most correlated column then decides: a value that it
confirms is a measurement, and a value that it contradicts is a sentinel.
"""

from enum import Enum, auto

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, Ints, Mask, compute_correlations, compute_quantiles, compute_ranges, mask_values

_MAGNITUDES = np.array(
    [
        *(float("9" * digits + "." + "9" * decimals) for digits in range(2, 10) for decimals in range(4)),
        *(float("9" * digits + last) for digits in range(3, 9) for last in "08"),
        *(float(digit * digits) for digit in "78" for digits in range(4, 9)),
        999.25,  # well logs
        *(2.0**bits - offset for bits in (15, 16, 31) for offset in (0, 1)),  # the limits of integer types
    ]
)
_NEGATIVE_VALUES = -np.array([1.0, 9.0, *(digit * 10.0**power for digit in range(1, 10) for power in range(2, 7))])
KNOWN_SENTINELS = np.sort([*_MAGNITUDES, *-_MAGNITUDES, *_NEGATIVE_VALUES])
_MIN_FILL_VALUE = 1e20  # Scientific formats mark missing cells with values such as 1e30.


class _Verdict(Enum):
    CONFIRMED = auto()
    CONTRADICTED = auto()
    UNDECIDED = auto()


def is_known_sentinel(values: Floats) -> Mask:
    """Return the customary codes. The tolerance covers single precision, in which -999.9 is -999.900024."""
    values = np.clip(values, -_MIN_FILL_VALUE, _MIN_FILL_VALUE)
    indices = np.searchsorted(KNOWN_SENTINELS, values - 1e-7 * np.abs(values))
    is_listed = np.abs(KNOWN_SENTINELS.take(indices, mode="clip") - values) <= 1e-7 * np.abs(values)
    return is_listed | (np.abs(values) == _MIN_FILL_VALUE)


def detect_sentinels(values: Floats, groups: Ints | None = None) -> list[tuple[float, ...]]:
    """Return each column's sentinels. `values` has shape (column_count, row_count), and is finite or NaN."""
    sentinels: list[tuple[float, ...]] = [()] * len(values)
    if not values.size:
        return sentinels
    value_range = compute_ranges(values)
    is_repeated = find_repeated_extremes(values, value_range)
    columns = np.flatnonzero((is_known_sentinel(value_range) | is_repeated).any(axis=0)).tolist()
    candidates = {j: found for j in columns if (found := _find_candidates(values[j]))}
    if not candidates:
        return sentinels
    is_candidate = np.zeros(values.shape, bool)
    for j, found in candidates.items():
        is_candidate[j] = np.isin(values[j], list(found))
    ordinary = _winsorize_columns(mask_values(values, is_candidate))
    # A logger writes a customary code to many columns at once. Other values that occur together are a state, such as
    # a shutdown.
    is_candidate[is_candidate] = is_known_sentinel(values[is_candidate])
    evidence = _winsorize_columns(mask_values(values, is_candidate))
    undecided = []
    for j, found in candidates.items():
        correlations = np.where(np.arange(len(values)) == j, 0.0, compute_correlations(ordinary[j], ordinary))
        k = int(np.abs(correlations).argmax())
        for value, is_implausible in found.items():
            has_value = values[j] == value
            verdict = _test_value(value, ordinary[j], ordinary[k], correlations[k], evidence[k, has_value])
            is_customary = is_implausible and is_known_sentinel(np.array(value))
            if verdict is _Verdict.CONFIRMED or not (
                is_customary or _is_unpredictable(has_value, np.delete(evidence, j, 0), groups)
            ):
                continue
            if is_implausible or verdict is _Verdict.CONTRADICTED:
                sentinels[j] += (value,)
            elif abs(correlations[k]) > hp.OUTLIER_Z / values.shape[1] ** 0.5:
                undecided.append((j, value))
    established = {value for found in sentinels for value in found}  # One source uses one code in many columns.
    for j, value in undecided:
        sentinels[j] += (value,) if value in established else ()
    return sentinels


def _winsorize_columns(values: Floats) -> Floats:
    """Clip the columns, so that a few gross errors do not decide a correlation."""
    return np.clip(values, *compute_quantiles(values, [1 - hp.TAIL_QUANTILE, hp.TAIL_QUANTILE])[:, :, None])


def _is_unpredictable(has_value: Mask, others: Floats, groups: Ints | None) -> bool:
    """Return whether the rows are like the others in every column and group. If not, the value may be a state."""
    if groups is not None:
        sizes, counts = np.bincount(groups), np.bincount(groups, has_value)
        repeat_rate = (counts * (counts - 1)).sum() / max(
            (counts * (sizes - 1)).sum(), 1
        )  # Among its group's other rows.
        if repeat_rate > (1 + has_value.mean()) / 2:
            return False
    effect_sizes = np.abs(compute_correlations(has_value.astype(float), others)) / has_value.std()
    return bool(effect_sizes.max(initial=0) < max(1 / 2, 2 * hp.SIGNIFICANCE_Z / has_value.sum() ** 0.5))


def _find_candidates(column: Floats) -> dict[float, bool]:
    """Return the values that lie apart from the others, and whether each is implausible without further evidence."""
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    is_listed = is_known_sentinel(levels)
    is_suspect = is_listed.copy()
    if len(levels) > hp.MIN_SAMPLE_SIZE:  # A continuous quantity does not repeat its extremes.
        is_suspect[[0, -1]] |= counts[[0, -1]] >= np.maximum(hp.MIN_CLUSTER_ROWS, 2 * counts[[1, -2]])
    others = levels[~is_suspect]
    if len(others) < hp.MIN_SENTINEL_LEVELS:  # With fewer values the column holds codes, and 99 may be one of them.
        return {}
    gaps = np.maximum(others[0] - levels, levels - others[-1])
    is_far = (gaps > hp.SENTINEL_DISTANCE * np.ptp(others)) & (levels != 0)  # Zero is a natural value of any quantity.
    has_wrong_sign = is_listed & (levels <= -_MAGNITUDES.min()) & (others[0] >= 0) & (counts > 2)
    is_apart = (gaps > np.ptp(np.quantile(others, [1 / 4, 3 / 4]))) & (counts >= hp.MIN_CLUSTER_ROWS)
    is_implausible = is_far | has_wrong_sign
    return {float(levels[i]): bool(is_implausible[i]) for i in np.flatnonzero(is_implausible | is_apart)}


def _test_value(value: float, column: Floats, partner: Floats, correlation: float, evidence: Floats) -> _Verdict:
    """Compare `evidence`, the partner's cells in the rows that hold `value`, with its ordinary cells."""
    is_paired = ~np.isnan(column + partner)
    if (
        abs(correlation) < max(hp.MIN_PARTNER_CORRELATION, hp.OUTLIER_Z / max(is_paired.sum(), 1) ** 0.5)
        or np.isnan(evidence).mean() > 1 / 2
    ):
        return _Verdict.UNDECIDED
    direction = np.sign(correlation * (value - column[is_paired].mean()))
    rank = np.mean(direction * partner[is_paired] <= direction * np.nanmedian(evidence))
    if rank > hp.TAIL_QUANTILE:
        return _Verdict.CONFIRMED
    is_precise = correlation**2 > hp.MIN_PARTNER_CORRELATION
    return _Verdict.CONTRADICTED if is_precise and rank < 3 / 4 else _Verdict.UNDECIDED


def find_repeated_extremes(values: Floats, value_range: Floats) -> Mask:
    """Return the ends of `value_range`, shape (2, column_count), that more cells hold than coincidence explains."""
    return (values == value_range[:, :, None]).sum(axis=2, dtype=np.uint32) >= hp.MIN_CLUSTER_ROWS
