"""Fill the missing cells in two months of plant readings, and show a few rows before and after."""

from pathlib import Path

import polars as pl

import subspace_fill as sf

history = pl.read_csv(Path(__file__).with_name("history.csv"), try_parse_dates=True)
filled = sf.fill(history, interval=0.9)

before, after = (sum(table.select(history.columns).null_count().row(0)) for table in (history, filled))
print(f"{len(history):,} rows had {before:,} empty cells, and now have {after}.")
print("Where the steam temperature was missing, the other sensors suggest these values (with a 90% interval):")
filled_rows = filled.filter(history["steam_temp_c"].is_null())
print(filled_rows.select("timestamp", "site", pl.col("^steam_temp_c.*$").round(1)).head(5))
