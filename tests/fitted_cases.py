"""A model of each kind in `migration.write_fixtures.CASES`, fitted once by the current code."""

from functools import cache

import numpy as np
import polars as pl
from migration.write_fixtures import CASES, TRAINING_ROW_COUNT, mask_cells

import subspace_fill as sf


def make_case_frame(case):
    """Return the training rows, followed by 100 later rows."""
    rng = np.random.default_rng(0)
    return mask_cells(CASES[case][0](TRAINING_ROW_COUNT + 100, rng), rng)


@cache
def fit_case(case):
    """Return the model, and the later rows with an outlier in every twentieth."""
    frame = make_case_frame(case)
    offset = (pl.int_range(pl.len()) % 20 == 10) * 3 * pl.col("load").std()
    model = sf.fit(frame.head(TRAINING_ROW_COUNT), **CASES[case][1])
    return model, frame.tail(100).with_columns(pl.col("load") + offset)
