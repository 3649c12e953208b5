"""The training rows: a sample of bounded size that covers every period, group and column of the input."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ..column_names import format_names, select_column
from ..config import FitConfig
from ..core.arrays import GOLDEN_RATIO, MAX_MAGNITUDE, count_observed, mask_values
from ..core.data import Dataset
from ..core.model import GroupKey, TableInfo
from ..core.preprocessing import ColumnSpec
from ..core.sample_design import SampleDesign
from ..errors import ColumnError, DataError, SubspaceWarning
from .conversion import select_columns, to_values
from .keys import (
    MAX_GROUPS,
    SortOrder,
    assign_groups,
    create_group_index,
    detect_sort_order,
    format_keys,
    sort_times,
)

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class _Sample(NamedTuple):
    frame: pl.DataFrame
    row_count: int  # in the whole input
    group_keys: tuple[GroupKey, ...]
    observed_counts: list[int] | None = None  # for each column of the whole input, if `frame` is only a part of it


def load_training_data(
    frame: pl.DataFrame | pl.LazyFrame,
    names: Sequence[str],
    config: FitConfig,
    is_explicit: bool,
    known: TableInfo | None = None,
) -> tuple[Dataset, TableInfo]:
    """Sample and convert the rows to fit or evaluate on.

    Args:
        frame: The input.
        names: The columns to model.
        config: The options of the fit.
        is_explicit: Whether the user named the columns. An empty one is then an error, and otherwise left out.
        known: The table of an existing model, whose columns and group indices are to be kept.
    """
    sample = _sample_rows(frame, names, config)
    if not sample.row_count:
        raise DataError("The table has no rows to fit on. Fit on other rows, and pass the result as model=.")
    values = to_values(select_columns(sample.frame, names))
    values = mask_values(values, (values > MAX_MAGNITUDE) | (values < -MAX_MAGNITUDE))
    counts = count_observed(values)
    is_usable = (counts > 0) | (known is not None)
    if empty := list(compress(names, ~is_usable)):
        if is_explicit or is_usable.sum() < (1 if config.order_by else 2):
            raise ColumnError(f"Column {empty[0]!r} has no observed value. Leave it out, or fit on rows that have it.")
        message = f"Columns with no observed value are not modelled: {format_names(empty)}."
        warnings.warn(message, SubspaceWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
        values = values[is_usable]

    data = Dataset(values)
    if config.by:
        group_index = create_group_index(known.group_keys if known else sample.group_keys, len(config.by))
        data = replace(data, groups=assign_groups(sample.frame, config.by, group_index))
    schema = sample.frame.schema
    if config.order_by:
        times, order = sort_times(sample.frame.get_column(config.order_by), data.groups)
        data = replace(data, times=times)
        if order is not None:
            data = data.take_rows(order)
    missing_fractions = (1 - np.array(sample.observed_counts or counts) / sample.row_count).tolist()
    columns = (ColumnSpec(name, schema[name].is_integer(), f) for name, f in zip(names, missing_fractions, strict=True))
    has_numeric_time = config.order_by is not None and schema[config.order_by].is_numeric()
    return data, TableInfo(tuple(compress(columns, is_usable)), sample.row_count, sample.group_keys, has_numeric_time)


def _sample_rows(frame: pl.DataFrame | pl.LazyFrame, names: Sequence[str], config: FitConfig) -> _Sample:
    design = SampleDesign.from_config(config, len(names))
    selected = [*names, *config.key_columns]
    if isinstance(frame, pl.DataFrame) and len(frame) <= design.max_row_count and not config.by:
        return _Sample(select_columns(frame, selected), len(frame), ())
    source = frame.lazy().select(map(select_column, selected))
    finite_counts = [
        select_column(name).cast(pl.Float64).is_finite().sum().alias(str(j)) for j, name in enumerate(names)
    ]
    row_count, *counts = source.select(pl.len(), *finite_counts).collect().row(0)
    group_sizes = _count_groups(source, config)
    keys = tuple(group_sizes.drop("size").rows())
    if row_count <= design.max_row_count:
        return _Sample(source.collect(), row_count, keys)

    block_size = 1
    if config.order_by:
        sort_order = detect_sort_order(source, config.order_by, config.by)
        if sort_order is SortOrder.UNSORTED:  # Stable, since the rows of a repeated hour are taken in file order.
            source = source.sort(*map(select_column, config.key_columns), maintain_order=True)
        block_size = design.get_block_size(len(keys))
        block_size *= len(keys) if config.by and sort_order is SortOrder.BY_TIME else 1

    # Numbers as names, so that nothing added here can clash with the user's.
    source = source.select(select_column(name).alias(str(j)) for j, name in enumerate(selected)).with_row_index("row")
    sample_key = (pl.col("row") // block_size * GOLDEN_RATIO) % 1
    is_sampled = sample_key < design.row_count / row_count
    for j, probability in design.get_column_probabilities(counts, row_count).items():
        is_sampled |= pl.col(str(j)).cast(pl.Float64).is_finite() & (sample_key < probability)
    if config.by:
        key_texts = format_keys([str(selected.index(name)) for name in config.by], source.collect_schema())
        source = source.with_columns(key_texts).join(
            group_sizes.lazy(), on=group_sizes.columns[:-1], how="left", nulls_equal=True, maintain_order="left"
        )
        is_sampled |= sample_key * pl.col("size") < design.get_group_size(len(keys))
    rows = source.filter(is_sampled).select(pl.col(str(j)).alias(name) for j, name in enumerate(selected))
    return _Sample(rows.collect(), row_count, keys, counts)


def _count_groups(source: pl.LazyFrame, config: FitConfig) -> pl.DataFrame:
    if not config.by:
        return pl.DataFrame(schema={"size": pl.UInt32})
    sizes = source.group_by(format_keys(config.by, source.collect_schema())).len("size").collect()
    if len(sizes) > MAX_GROUPS:
        raise DataError(
            f"by={list(config.by)} makes {len(sizes):,} groups, and the limit is {MAX_GROUPS:,}. Is it a row id?"
        )
    return sizes.sort(sizes.columns[:-1])
