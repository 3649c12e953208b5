"""Thread pools for the kernels, and a limit on BLAS threads while they run."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from operator import add

from threadpoolctl import ThreadpoolController

from .arrays import Floats

_MIN_PARALLEL_OPERATIONS = 3_000_000  # Fewer take less time than starting a thread.
_in_worker = ContextVar("in_worker", default=False)


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map over all cores, in order. A nested call runs serially, since the cores are already in use."""
    if len(items) < 2 or _in_worker.get():
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, len(items))) as pool:
        return list(pool.map(partial(_run_in_worker, function), items))


def _run_in_worker[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with _in_worker.set(True):
        return function(item)


def sum_parallel(
    compute_sums: Callable[[slice], tuple[Floats, ...]], row_count: int, operation_count: int
) -> tuple[Floats, ...]:
    """Total `compute_sums` over all rows, in two threads if `operation_count` is large.

    The split is always in two, so that the order of summation does not depend on the machine.
    """
    if operation_count < _MIN_PARALLEL_OPERATIONS:
        return compute_sums(slice(None))
    return tuple(map(add, *map_parallel(compute_sums, split_range(row_count, -(-row_count // 2))), strict=True))


def split_range(length: int, max_size: int) -> list[slice]:
    """Split `range(length)` into nearly equal slices of at most `max_size`."""
    count = max(-(-length // max_size), 1)
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


class _BlasLimiter:
    """BLAS threads busy-wait after each small product and slow the kernels, so they are off while any fit runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limit = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._limit.close()


_get_controller = cache(ThreadpoolController)
limit_blas_threads = _BlasLimiter()
