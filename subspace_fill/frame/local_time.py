"""The hour that a naive local time repeats when daylight saving time ends."""

from datetime import datetime, timedelta
from functools import cache
from itertools import takewhile
lazy from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from ..config import MICROSECONDS_PER_UNIT
from ..core.arrays import Floats, Ints, Mask

_HOUR = MICROSECONDS_PER_UNIT["h"]
_MAX_STEP = 1.25 * _HOUR  # A series with a longer step cannot have two rows in the repeated hour. It allows for jitter.
_MAX_REVERSED_HOURS = 100  # A file with more is not in time order.
_MAX_HOUR_INDEX = 24 * 365 * 500  # A later or earlier time may be outside the range of `datetime`.


def separate_repeated_hours(times: Floats, groups: Ints, order: Ints) -> Floats:
    """Return `times` with the two passes through each repeated hour compressed into its first and second half.

    All other times are unchanged, so the result does not depend on where a stream is cut. Duplicates remain at an
    hour that no time zone repeats. If there is nothing to separate, `times` itself is returned.

    Args:
        times: Naive times in microseconds, in file order.
        groups: Each row's group index.
        order: The stable permutation that sorts by group and time.
    """
    is_same_series = np.diff(groups[order]) == 0
    deltas = np.diff(times[order])
    is_duplicate = is_same_series & (deltas == 0)
    is_forward = np.diff(order) > 0
    is_step = is_same_series & ~is_duplicate
    is_descending = 2 * np.count_nonzero(is_step & is_forward) < np.count_nonzero(is_step)
    is_reversal = is_step & (is_forward == is_descending)
    is_evidence = is_duplicate | is_reversal
    if not (is_evidence.any() and is_step.any()) or (step := float(np.median(deltas[is_step]))) > _MAX_STEP:
        return times
    hours = np.floor(times[order] / _HOUR)
    is_same_hour = is_same_series & (np.diff(hours) == 0)
    # The first hour of another kind is an error, so the remaining ones need no test.
    repeated_hours = list(takewhile(_is_repeated_hour, np.unique(hours[1:][is_duplicate]).tolist()))
    # Jittered times do not coincide. Their passes are evident only if the file is otherwise in time order.
    reversed_hours = np.unique(hours[1:][is_reversal]).tolist()
    if len(reversed_hours) <= _MAX_REVERSED_HOURS and not (is_reversal & ~is_same_hour).any():
        repeated_hours += filter(_is_repeated_hour, reversed_hours)
    if not repeated_hours:
        return times
    is_evidence &= np.isin(hours[1:], repeated_hours)

    separated = times.copy()
    boundaries = np.concatenate([[0], np.flatnonzero(~is_same_hour) + 1, [len(times)]])
    for index in np.unique(np.searchsorted(boundaries, np.flatnonzero(is_evidence), "right")):
        rows = np.sort(order[boundaries[index - 1] : boundaries[index]])[:: -1 if is_descending else 1]
        start = hours[boundaries[index - 1]] * _HOUR
        if (is_second := _find_second_pass(times[rows], step)).any():
            separated[rows] = start + (times[rows] - start + _HOUR * is_second) / 2
    return separated


def _find_second_pass(times: Floats, step: float) -> Mask:
    """Return the rows of one series and hour, in file order, that were logged after the clock was set back."""
    deltas = np.diff(times)
    if len(decreases := np.flatnonzero(deltas < 0)) == 1 and step - deltas[decreases[0]] > _HOUR / 2:
        return np.arange(len(times)) > decreases[0]
    # The file was sorted, or has one row in each pass. One repeated time among several is a duplicate row.
    is_repeat = np.ones(len(times), bool)
    is_repeat[np.unique(times, return_index=True)[1]] = False
    return is_repeat & (3 * is_repeat.sum() >= len(times))


@cache
def _is_repeated_hour(hour_index: float) -> bool:
    """Return whether any time zone repeats this hour, which counts from 1970."""
    if abs(hour_index) > _MAX_HOUR_INDEX:
        return False
    time = datetime(1970, 1, 1) + timedelta(hours=hour_index, minutes=30)
    return any(
        time.replace(tzinfo=zone).timestamp() < time.replace(tzinfo=zone, fold=1).timestamp() for zone in _load_zones()
    )


@cache
def _load_zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]
