"""Every entry point and its main options behind one interface, so that one test covers all of them."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import Phase, settings
from tables import assert_filled_or_flagged, make_rank2_frame, mask_random_cells

import subspace_fill as sf

ENTRY_POINTS = ("dataframe", "lazyframe", "expression", "function")
DEFAULT_METHOD = ("regularized",)

ACTUAL = make_rank2_frame(80)
MASKED = mask_random_cells(ACTUAL)

# The same few examples on each run. Shrinking one would take hundreds of fits.
FAST_PROFILE = settings(max_examples=3, derandomize=True, database=None, deadline=None, phases=[Phase.generate])

_model_cache = {}


@dataclass(frozen=True)
class CallVariant:
    entry_point: str
    with_model: bool
    rank: int | str
    method: str
    operation: str

    def __str__(self):
        model_label = "model" if self.with_model else "no_model"
        return "-".join([self.operation, self.entry_point, model_label, str(self.rank), self.method])

    def __call__(self, frame, cols=None, *, training_data=None, **options):
        """Return the eager result, given `options` of `fit`. A model is fitted on `training_data`, or else `frame`."""
        options = {"rank": self.rank, "method": self.method, **options}
        if self.with_model:
            options = {"model": self._fit_model(frame if training_data is None else training_data, cols, options)}
        if self.entry_point == "expression":
            struct = pl.struct(options["model"].columns if self.with_model else cs.numeric() if cols is None else cols)
            return frame.with_columns(getattr(struct.subspace, self.operation)(**options).struct.unnest())
        result = self._call_operation(self.operation, frame, cols=None if self.with_model else cols, **options)
        assert type(result) is (pl.LazyFrame if self.entry_point == "lazyframe" else pl.DataFrame)
        return result.lazy().collect().drop("subspace_draw", strict=False)

    def get_rank_options(self, rank):
        """Return the options for a table whose true `rank` is not 2."""
        return {} if self.rank == "auto" else {"rank": rank}

    def _call_operation(self, operation, frame, **options):
        options |= {"n": 1} if operation == "draw" else {}
        if self.entry_point == "function":
            return frame.pipe(getattr(sf, operation), **options)
        return getattr((frame.lazy() if self.entry_point == "lazyframe" else frame).subspace, operation)(**options)

    def _fit_model(self, frame, cols, options):
        # Fitting dominates the time, and the eager entry points share one `fit`.
        key = (self.entry_point == "lazyframe", repr(frame.schema), repr(frame.rows()), repr(cols), repr(options))
        if key not in _model_cache:
            _model_cache[key] = self._call_operation("fit", frame, cols=cols, **options)
        return _model_cache[key]


@cache
def get_baseline(variant):
    """Return the result for `MASKED`, which many tests compare with."""
    result = variant(MASKED)
    assert_filled_or_flagged(result, MASKED, outlier_indices=[])
    if variant.operation == "draw":
        assert not result.equals(get_baseline(replace(variant, operation="fill"))), "The draws equal the fills."
    return result


def clear_model_cache():
    _model_cache.clear()


def for_each_variant(
    *operations,
    methods=("regularized", "project"),
    with_model=(False, True),
    ranks=(2, "auto"),
    entry_points=ENTRY_POINTS,
):
    variants = [CallVariant(*fields) for fields in product(entry_points, with_model, ranks, methods, operations)]
    variants = [variant for variant in variants if (variant.entry_point, variant.operation) != ("expression", "draw")]
    return pytest.mark.parametrize("variant", variants, ids=str)
