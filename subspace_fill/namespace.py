"""The `subspace` namespace of DataFrame, LazyFrame and Expr. It only delegates."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Unpack

import polars as pl

from .config import FillArguments, FillConfig, FlagArguments, Threshold, document_options
from .frame.api import draw, evaluate, explain, fill, fit, flag
from .frame.model import Model
from .frame.operations import FillOperation, FlagOperation, create_expression
from .frame.target_test import target_test
from .report import report


def _create_method[**Arguments, Result](
    function: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @wraps(function)
    def call_function(self: FrameNamespace, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return function(self._frame, *args, **kwargs)

    return call_function


@pl.api.register_dataframe_namespace("subspace")
class FrameNamespace:
    """Each method is the function of that name in `subspace_fill`, applied to this frame."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame

    fit = _create_method(fit)
    fill = _create_method(fill)
    draw = _create_method(draw)
    flag = _create_method(flag)
    explain = _create_method(explain)
    evaluate = _create_method(evaluate)
    report = _create_method(report)
    target_test = _create_method(target_test)


pl.api.register_lazyframe_namespace("subspace")(FrameNamespace)


@pl.api.register_expr_namespace("subspace")
class StructNamespace:
    """Each method takes a struct of columns, and gives a struct of what the function would return."""

    def __init__(self, struct: pl.Expr) -> None:
        self._struct = struct

    @document_options
    def fill(self, *, model: Model | None = None, **options: Unpack[FillArguments]) -> pl.Expr:
        """Apply `subspace_fill.fill` to the struct's fields.

        Args:
            model: A model from `fit` or `load`. By default, the fields themselves are fitted.
            **options: See `FillArguments`.
        """
        operation = FillOperation(FillConfig.from_options(options))
        return create_expression(operation, self._struct, model, options, FillArguments)

    @document_options
    def flag(self, *, model: Model | None = None, **options: Unpack[FlagArguments]) -> pl.Expr:
        """Apply `subspace_fill.flag` to the struct's fields.

        Args:
            model: A model from `fit` or `load`. By default, the fields themselves are fitted.
            **options: See `FlagArguments`.
        """
        operation = FlagOperation(Threshold.from_options(options))
        return create_expression(operation, self._struct, model, options, FlagArguments)
