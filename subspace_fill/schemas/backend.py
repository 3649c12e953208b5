"""The integration with pandera: a check class with compact failure cases, and a backend that always runs it.

On a LazyFrame, pandera silently skips every data check without calling it. Only the backend has both the schema and the
frame, so one is registered here. It delegates every schema without an `EagerCheck` to the backend that it replaced.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import pandera.polars as pa
import polars as pl
from pandera.api.base.checks import CheckResult
from pandera.api.base.error_handler import ErrorHandler
from pandera.backends.polars.container import DataFrameSchemaBackend
from pandera.config import ValidationDepth, config_context, get_config_global
from pandera.constants import CHECK_OUTPUT_KEY
from pandera.errors import SchemaErrors

from ..config import compute_max_count
from ..errors import OptionError

type Failures = tuple[pl.Series, pl.LazyFrame]
"""A mask of the failing rows, and a query for one value that describes each. The query runs only if the check fails."""


def create_failures(is_failing: pl.Series, frame: pl.DataFrame, failure_case: pl.Expr) -> Failures:
    """`is_failing` has one value for each row of `frame`, or one for all of them. Null means that the row passes."""
    if len(is_failing) == len(frame):
        is_failing = is_failing.fill_null(False)
    else:
        is_failing = pl.repeat(is_failing.any(), len(frame), eager=True)
    return is_failing, frame.lazy().filter(is_failing).select(failure_case=failure_case)


class EagerCheck(pa.Check):
    """A check that makes its schema collect a LazyFrame. It fails if more than `max_fraction` of the rows do.

    pandera's own checks copy each failing row through Python, which is slow and panics on a Binary column.
    """

    def __init__(
        self, find_failures: Callable[[pl.DataFrame], Failures], name: str, error: str, max_fraction: float = 0
    ) -> None:
        super().__init__(find_failures, name=name, error=error, ignore_na=False)
        self.max_fraction = max_fraction
        _register_dispatcher()  # `pandera.set_config` may have reset the backends since the import.

    def __call__(self, check_obj: Any, column: str | None = None) -> CheckResult:
        frame: pl.DataFrame = check_obj.lazy().collect(engine="in-memory")
        is_failing, failure_cases = self._check_fn(frame)
        passed = is_failing.sum() <= compute_max_count(self.max_fraction, len(frame))
        return CheckResult(
            check_output=(~is_failing).to_frame(CHECK_OUTPUT_KEY).lazy(),
            check_passed=pl.LazyFrame({CHECK_OUTPUT_KEY: [passed]}),
            checked_object=check_obj,
            failure_cases=failure_cases,
        )


class _EagerBackend(DataFrameSchemaBackend):
    def validate(self, check_obj: Any, schema: Any, **options: Any) -> Any:
        if get_config_global().use_narwhals_backend:
            raise OptionError("pandera's narwhals backend gives wrong row indices. Unset PANDERA_USE_NARWHALS_BACKEND.")
        # Collected once, or else each check would run the whole query.
        frame = check_obj.collect() if isinstance(check_obj, pl.LazyFrame) else check_obj
        with config_context(validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            validated = super().validate(frame, schema, **options)
        return validated.lazy() if isinstance(check_obj, pl.LazyFrame) else validated

    def drop_invalid_rows(self, check_obj: Any, error_handler: ErrorHandler) -> Any:
        """pandera would suppress an absent column or an exception in a check, and so return unchecked rows."""
        if table_errors := [error for error in error_handler.schema_errors if error.check_output is None]:
            raise SchemaErrors(table_errors[0].schema, table_errors, check_obj)
        return super().drop_invalid_rows(check_obj, error_handler)


class _BackendDispatcher:
    """A mixin for the backend that was registered before."""

    original_backend: ClassVar[Any]

    def validate(self, check_obj: Any, schema: Any, **options: Any) -> Any:
        checks = [*schema.checks, *(check for column in schema.columns.values() for check in column.checks)]
        is_eager = any(isinstance(check, EagerCheck) for check in checks)
        return (_EagerBackend if is_eager else self.original_backend)().validate(check_obj, schema, **options)


def _register_dispatcher() -> None:
    for frame_type in (pl.DataFrame, pl.LazyFrame):
        backend = type(pa.DataFrameSchema.get_backend(check_type=frame_type))
        if not issubclass(backend, _BackendDispatcher):
            dispatcher = type(backend.__name__, (_BackendDispatcher, backend), {"original_backend": backend})
            pa.DataFrameSchema.register_backend(frame_type, dispatcher, force=True)


_register_dispatcher()  # Unpickling a schema imports this module, but calls no constructor.
